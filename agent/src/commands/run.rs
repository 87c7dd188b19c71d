//! `gpuinv-agent run`

use clap::Args;
use gpuinv_program::{LogOptions, TokenOptions};
use gpuinv_proto::{Access, ServerUrl};
use tracing::{level_filters::LevelFilter, warn};

use crate::{Agent, AgentOptions};

/// Report this machine's inventory and samples to a server, until stopped
#[derive(Args)]
#[command(
    after_help = "Example:\n  gpuinv-agent run --server head --token-file /etc/gpuinv/join.token --label rack=a3"
)]
pub(super) struct Run {
    /// The server, as HOST or HOST:PORT; use commas for several that share a database
    #[arg(
        long = "server",
        env = "GPUINV_SERVER",
        value_name = "URL",
        value_delimiter = ',',
        required = true
    )]
    servers: Vec<ServerUrl>,
    #[command(flatten)]
    token: TokenOptions,
    #[command(flatten)]
    log: LogOptions,
    #[command(flatten)]
    agent: AgentOptions,
}

impl Run {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        self.log.start(LevelFilter::INFO)?;
        // The join token is needed only at the first start, and some sites delete it afterwards.
        let token = match self.token.read() {
            Err(error) if self.agent.has_credential() => {
                warn!("{error:#}; going on with this node's own credential");
                None
            }
            token => token?,
        };
        let access = Access::new(self.servers, token);
        let mut stop = std::pin::pin!(gpuinv_program::stop_signal()?);
        tokio::select! {
            agent = Agent::start(access, self.agent) => agent?.run(stop).await,
            () = &mut stop => {}
        }
        Ok(())
    }
}
