//! `gpuinv-agent record`

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::{
    collector::{Collector, MachineOptions},
    recording,
};

/// Save what the sources say of this machine, so that it can be replayed anywhere
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv-agent record node.json")]
pub(super) struct Record {
    /// Where to write the recording [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineOptions,
}

impl Record {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        let json = recording::to_json(&Collector::start(&self.machine, false).await?.seen)?;
        match &self.file {
            Some(path) => std::fs::write(path, json)
                .with_context(|| format!("cannot write {}", path.display())),
            None => Ok(gpuinv_terminal::print(&json)?),
        }
    }
}
