//! `gpuinv-agent health`

use std::process::ExitCode;

use clap::Args;
use gpuinv_terminal::{escape, print};

use crate::daemon::{
    control::{self, Command},
    health::Level,
    state::StateOptions,
};

/// The exit status when the health is not known. The usual status for errors, 2, means "critical".
pub(super) const UNKNOWN: u8 = 3;

/// Print the server's verdict on this node, asked through the running agent
#[derive(Args)]
#[command(
    after_help = "Example:\n  gpuinv-agent health\n\nThe exit status is 0 for ok, 1 for a warning, \
                        2 for critical or cordoned, and 3 for unknown or a wrong flag."
)]
pub(super) struct Health {
    #[command(flatten)]
    state: StateOptions,
}

impl Health {
    pub(super) async fn execute(self) -> ExitCode {
        let asked =
            async { control::send(&self.state.find_running_agent()?, &Command::Health).await };
        let line = asked.await.unwrap_or_else(|error| Level::Unknown.encode(&format!("{error:#}")));
        // The exit status must be right even if standard output is closed.
        let _ = print(&format!("{}\n", escape(&line)));
        ExitCode::from(match Level::decode(&line) {
            Level::Ok => 0,
            Level::Warning => 1,
            Level::Critical | Level::Cordoned => 2,
            Level::Unknown => UNKNOWN,
        })
    }
}
