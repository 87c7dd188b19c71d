//! Identifies this machine, so that a command can find its own node in the fleet.

use clap::{Args, Command, FromArgMatches};

use crate::{collector::Collector, correlate, options::MachineOptions, sources::sysfs};

/// The default options, with the environment variables applied.
fn options() -> anyhow::Result<MachineOptions> {
    let command = MachineOptions::augment_args(Command::new("gpuinv").no_binary_name(true));
    Ok(MachineOptions::from_arg_matches(&command.try_get_matches_from([""; 0])?)?)
}

/// This machine's boot id, as its agent reports it. No probe is started.
pub fn local_boot_id() -> Option<String> {
    sysfs::boot_id(&options().ok()?.live.sysroot)
}

/// The UUIDs of this machine's GPUs, from one scan.
pub async fn local_gpu_uuids() -> anyhow::Result<Vec<String>> {
    let seen = Collector::start(&options()?, false).await?.seen;
    Ok(correlate::inventory(&seen).gpus.into_iter().filter_map(|gpu| gpu.uuid).collect())
}
