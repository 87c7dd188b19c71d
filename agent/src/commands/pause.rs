//! `gpuinv-agent pause` and `resume`

use std::time::Duration;

use clap::Args;
use gpuinv_model::time;
use gpuinv_terminal::print;

use crate::{
    daemon::{
        control::{self, Command},
        state::StateOptions,
    },
    options::parse_bounded_duration,
};

/// Make the running agent close every GPU device file, for a reset, a MIG change or a driver upgrade
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv-agent pause --for 30m")]
pub(super) struct Pause {
    /// End the pause after this long, unless `resume` ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = parse_bounded_duration)]
    length: Duration,
    #[command(flatten)]
    state: StateOptions,
}

/// End a pause
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv-agent resume")]
pub(super) struct Resume {
    #[command(flatten)]
    state: StateOptions,
}

impl Pause {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        let until_ms = time::now_ms() + time::millis(self.length);
        control::send(&self.state.find_running_agent()?, &Command::Pause { until_ms }).await?;
        let until = time::local(until_ms, false);
        Ok(print(&format!(
            "The agent has let go of the GPUs until {until}, or `gpuinv-agent resume`.\n"
        ))?)
    }
}

impl Resume {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        control::send(&self.state.find_running_agent()?, &Command::Resume).await?;
        Ok(print("The agent is reading the GPUs.\n")?)
    }
}
