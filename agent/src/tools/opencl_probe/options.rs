//! The choice of platforms that `opencl` and `check` share.

use std::time::Duration;

use anyhow::bail;
use clap::Args;
use gpuinv_program::{NotFound, note};

use crate::{options::parse_bounded_duration, tools::opencl_probe::InstalledPlatforms};

#[derive(Args)]
pub(crate) struct PlatformOptions {
    /// Only the platforms whose name contains this, in any case
    #[arg(long, short, value_name = "TEXT")]
    platform: Option<String>,
    /// Give up on a driver that is silent for this long. It must allow for compiling
    #[arg(long, env = "GPUINV_PROBE_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = parse_bounded_duration)]
    probe_timeout: Duration,
}

impl PlatformOptions {
    pub(crate) async fn find(&self) -> anyhow::Result<InstalledPlatforms> {
        let mut found = InstalledPlatforms::read(self.probe_timeout).await;
        let Some(wanted) = &self.platform else { return Ok(found) };
        let part = wanted.trim().to_lowercase();
        let others: Vec<_> = (found.platforms)
            .extract_if(.., |platform| !platform.name.to_lowercase().contains(&part))
            .map(|platform| platform.name)
            .collect();
        if !found.platforms.is_empty() {
            // The requested platform exists, so failures of other drivers do not fail the command.
            found.failures.drain(..).for_each(|failure| note(&format!("note: {failure}")));
            found.notes.clear();
            return Ok(found);
        }
        let choice = (!others.is_empty()).then(|| format!("choose from: {}", others.join(", ")));
        let missing = [format!("no OpenCL platform has '{wanted}' in its name")];
        let parts = missing.iter().chain(&found.failures).chain(&found.notes).chain(&choice);
        let message = parts.cloned().collect::<Vec<_>>().join("; ");
        if found.failures.is_empty() { bail!(NotFound(message)) } else { bail!(message) }
    }
}
