//! `gpuinv-agent record`

use std::path::PathBuf;

use clap::Args;

use crate::{collector::Collector, options::MachineOptions, recording};

/// Save what sysfs, NVML and OpenCL say of this machine, so that it can be replayed anywhere
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv-agent record --anonymize node.json\n  gpuinv-agent scan --replay node.json"
)]
pub(super) struct Record {
    /// Where to write the recording [default: standard output]
    file: Option<PathBuf>,
    /// Replace serials, UUIDs and the names of the host, its users and their processes
    #[arg(long)]
    anonymize: bool,
    #[command(flatten)]
    machine: MachineOptions,
}

impl Record {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        let mut seen = Collector::start(&self.machine, false).await?.seen;
        if self.anonymize {
            recording::anonymize(&mut seen);
        }
        match &self.file {
            Some(path) => recording::save(path, &seen),
            None => Ok(gpuinv_terminal::print(&recording::to_json(&seen)?)?),
        }
    }
}
