//! The flags that several commands share.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use gpuinv_model::time::parse_duration;

/// How to read a machine, or a recording of one.
#[derive(Args, Clone, Debug)]
pub(crate) struct MachineOptions {
    #[command(flatten)]
    pub live: LiveOptions,
    /// Read this file, from `gpuinv-agent record`, in place of the machine
    #[arg(long, env = "GPUINV_REPLAY", value_name = "FILE")]
    pub replay: Option<PathBuf>,
}

/// How to read this machine.
#[derive(Args, Clone, Debug)]
pub(crate) struct LiveOptions {
    /// Read /sys, /proc and /dev/kmsg under this folder
    #[arg(long, env = "GPUINV_SYSROOT", value_name = "DIR", default_value = "/")]
    pub sysroot: PathBuf,
    #[command(flatten)]
    pub probe: ProbeOptions,
}

#[derive(Args, Clone, Copy, Debug)]
pub(crate) struct ProbeOptions {
    /// Give up on a driver that is silent for this long
    #[arg(long = "probe-timeout", env = "GPUINV_PROBE_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = parse_bounded_duration)]
    pub time_limit: Duration,
}

pub(crate) fn parse_bounded_duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let length = parse_duration(text)?;
    allowed
        .contains(&length)
        .then_some(length)
        .ok_or_else(|| "it must be from 1ms to 24h".to_owned())
}
