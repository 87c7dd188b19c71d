//! The flags of every command that reads a machine.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use gpuinv_model::time::parse_duration;

/// How to read a machine.
#[derive(Args, Clone, Debug)]
pub(crate) struct MachineOptions {
    /// Read /sys, /proc and /dev/kmsg under this folder
    #[arg(long, env = "GPUINV_SYSROOT", value_name = "DIR", default_value = "/")]
    pub sysroot: PathBuf,
    /// Give up on a driver that is silent for this long
    #[arg(long, env = "GPUINV_PROBE_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = parse_time_limit)]
    pub probe_timeout: Duration,
    /// Read this recording in place of the machine
    #[arg(long, env = "GPUINV_REPLAY", value_name = "FILE")]
    pub replay: Option<PathBuf>,
}

pub(crate) fn parse_time_limit(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let limit = parse_duration(text)?;
    allowed.contains(&limit).then_some(limit).ok_or_else(|| "it must be from 1ms to 24h".to_owned())
}
