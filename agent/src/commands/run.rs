//! `gpuinv-agent run`

use clap::Args;
use gpuinv_proto::ServerUrl;
use gpuinv_terminal::program;
use tracing::level_filters::LevelFilter;

use crate::{Agent, AgentOptions};

/// Report this machine's inventory and samples to a server, until stopped
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv-agent run --server head:7470 --label rack=a3")]
pub(super) struct Run {
    /// The server, as HOST, HOST:PORT or http://HOST:PORT
    #[arg(long, env = "GPUINV_SERVER", value_name = "URL")]
    server: ServerUrl,
    #[command(flatten)]
    agent: AgentOptions,
}

impl Run {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        program::start_logging(LevelFilter::INFO)?;
        let mut stop = std::pin::pin!(program::stop_signal()?);
        tokio::select! {
            agent = Agent::start(self.server, self.agent) => agent?.run(stop).await,
            () = &mut stop => {}
        }
        Ok(())
    }
}
