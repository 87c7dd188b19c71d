//! The flags that give a token.

use std::path::PathBuf;

use clap::Args;
use gpuinv_proto::Token;

/// The token is kept as text here, because clap would repeat a value that it refuses.
#[derive(Args, Clone)]
pub struct TokenOptions {
    /// A token from `gpuinv token create`
    #[arg(
        long,
        global = true,
        env = "GPUINV_TOKEN",
        value_name = "TOKEN",
        hide_env_values = true,
        display_order = 101
    )]
    token: Option<String>,
    /// Read the token from this file; other users can see a command line
    #[arg(
        long,
        global = true,
        env = "GPUINV_TOKEN_FILE",
        value_name = "FILE",
        display_order = 102
    )]
    token_file: Option<PathBuf>,
}

impl TokenOptions {
    pub fn read(&self) -> anyhow::Result<Option<Token>> {
        // A flag on the command line beats the other's environment variable.
        let from_environment = self.token == std::env::var("GPUINV_TOKEN").ok();
        let text = self.token.as_deref().filter(|_| !from_environment || self.token_file.is_none());
        Token::given(text, self.token_file.as_deref()).map_err(anyhow::Error::msg)
    }
}
