//! `gpuinv login`

use std::io::{BufRead, IsTerminal, Read, stdin};

use anyhow::{anyhow, ensure};
use clap::Args;
use gpuinv_client::{Client, ConnectionArgs, saved::save_login};
use gpuinv_program::note;
use gpuinv_proto::{Access, ServerUrl, Token, v1::IdentifyRequest};
use gpuinv_terminal::print_line;

/// Save a server and a token for this user's later commands
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv login head.example.org < reader.token")]
pub(super) struct Login {
    /// The server, as for --server. The token is read from standard input, unless a flag or a variable gives one
    #[arg(value_name = "URL", value_delimiter = ',')]
    addresses: Vec<ServerUrl>,
}

impl Login {
    pub(super) async fn execute(self, connection: &ConnectionArgs) -> anyhow::Result<()> {
        let servers =
            if self.addresses.is_empty() { connection.servers.clone() } else { self.addresses };
        ensure!(!servers.is_empty(), "name the server, as in: gpuinv login head.example.org");
        let token = match connection.token.read()? {
            Some(token) => Some(token),
            None => ask_for_token()?,
        };
        let client = Client::connect(vec![Access::new(servers, token)]).await?;
        let caller = client.call(client.trust().identify(IdentifyRequest {})).await?.token;
        let caller = caller
            .map(|token| format!(" as {} ({})", token.name, token.role().name()))
            .unwrap_or_default();
        let (access, path) = (client.access(), save_login(client.access())?);
        Ok(print_line(&format!("Logged in to {access}{caller}; saved in {}.", path.display()))?)
    }
}

fn ask_for_token() -> anyhow::Result<Option<Token>> {
    if stdin().is_terminal() {
        note("Paste the token, or press Enter for a server that needs none:");
    }
    let mut line = String::new();
    stdin().lock().take(4096).read_line(&mut line)?;
    match line.trim() {
        "" => Ok(None),
        text => text.parse().map(Some).map_err(|why| anyhow!("that is {why}")),
    }
}
