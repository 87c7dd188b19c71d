//! `gpuinv-agent opencl`

mod raw;
mod readable;
mod structured;

use anyhow::ensure;
use clap::Args;
use futures_util::future::join_all;
use gpuinv_program::note;
use gpuinv_terminal::Output;

use super::opencl_probe::options::PlatformOptions;
use crate::{
    sources::opencl::properties::{Answers, DEVICE},
    tools::opencl_probe::Platform,
};

/// Show every property of every OpenCL platform and device
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv-agent opencl --platform nvidia\n  \
                        gpuinv-agent opencl --raw | grep CL_DEVICE_GLOBAL_MEM_SIZE")]
pub(crate) struct Opencl {
    /// Print symbolic names and exact values, in the lines of `clinfo --raw`
    #[arg(long, conflicts_with = "format")]
    raw: bool,
    #[command(flatten)]
    platforms: PlatformOptions,
    #[command(flatten)]
    output: Output,
}

struct Report {
    platforms: Vec<PlatformReport>,
    loader: Answers,
    /// Drivers, platforms and devices that gave no answer at all.
    failures: Vec<String>,
}

struct PlatformReport {
    platform: Platform,
    devices: Vec<DeviceReport>,
}

struct DeviceReport {
    name: Option<String>,
    /// Empty if `error` is set.
    properties: Answers,
    error: Option<String>,
}

impl Opencl {
    pub(crate) async fn execute(self) -> anyhow::Result<()> {
        let found = self.platforms.find().await?;
        let platforms = join_all(found.platforms.into_iter().map(PlatformReport::read)).await;
        let mut failures = found.failures;
        failures.extend(platforms.iter().flat_map(PlatformReport::failures));
        let report = Report { platforms, loader: found.loader, failures };
        let printed = self.output.document(
            || if self.raw { raw::text(&report) } else { readable::text(&report) },
            || structured::document(&report),
            || structured::table(&report),
        );
        found.notes.iter().for_each(|remark| note(&format!("note: {remark}")));
        ensure!(report.failures.is_empty(), "not all was read: {}", report.failures.join("; "));
        printed
    }
}

impl PlatformReport {
    async fn read(mut platform: Platform) -> Self {
        let mut devices = Vec::new();
        for index in 0..platform.device_count.clone().unwrap_or(0) {
            let answer = platform.device_properties(index).await;
            let error = answer.as_ref().err().cloned();
            let properties = answer.unwrap_or_default();
            let name = properties.raw(DEVICE, "CL_DEVICE_NAME");
            devices.push(DeviceReport { name, properties, error });
        }
        Self { platform, devices }
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        let name = &self.platform.name;
        let list_error = self.platform.device_count.as_ref().err();
        let device_errors = (self.devices.iter().enumerate()).filter_map(move |(index, device)| {
            Some(format!("{name}:{index}: {}", device.error.as_ref()?))
        });
        let list_error = list_error.map(|error| format!("{name}: listing devices gave {error}"));
        list_error.into_iter().chain(device_errors)
    }
}
