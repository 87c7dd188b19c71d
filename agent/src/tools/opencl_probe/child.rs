//! The child's side of the `opencl` and `check` commands. Each request concerns at most one device,
//! so a crash in the driver loses only that device's answer.

use std::io;

use opencl3::device::{CL_DEVICE_NAME, CL_DEVICE_TYPE_ALL, Device};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{
    kernels::{self, KernelSource},
    loader,
};
use crate::{
    observations::{Outcome, Status},
    probe::{self, Progress},
    sources::opencl::{
        self,
        properties::{Answers, describe, text},
    },
};

pub(crate) const ROLE: &str = "opencl-inspection";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered by an `Outcome<Overview>`.
    Overview,
    /// Answered by a `Result` of what the task names.
    Device { platform: usize, device: usize, task: Task },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Gives an `Option<String>`.
    Name,
    /// Gives `Answers`.
    Properties,
    /// Gives the `Answer` for the property of this id.
    KernelProperty(u32),
    /// Gives a `CheckResult`.
    Check(Option<KernelSource>),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Overview {
    pub platforms: Vec<PlatformOverview>,
    pub loader: Answers,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PlatformOverview {
    pub properties: Answers,
    pub device_count: Result<usize, String>,
}

pub(crate) fn serve() -> io::Result<()> {
    probe::serve(|request, progress| match request {
        Request::Overview => json!(overview(progress)),
        Request::Device { platform, device, task } => {
            json!(find_device(platform, device).map(|device| perform(task, device, progress)))
        }
    })
}

fn overview(progress: &Progress) -> Outcome<Overview> {
    let mut outcome = match opencl::list_platforms() {
        Err((status, reason)) => Outcome::without_answer(status, reason),
        Ok(platforms) => {
            let platforms = platforms.iter().map(|platform| {
                progress.step();
                let devices = platform.get_devices(CL_DEVICE_TYPE_ALL).map_err(describe);
                PlatformOverview {
                    properties: Answers::read_platform(platform),
                    device_count: devices.map(|ids| ids.len()),
                }
            });
            Outcome::ok(Overview { platforms: platforms.collect(), ..Overview::default() })
        }
    };
    if outcome.status != Status::Failed {
        outcome.found.loader = loader::properties();
    }
    outcome
}

/// Finds a device by its positions in the lists of this probe's driver.
pub(crate) fn find_device(platform: usize, device: usize) -> Result<Device, String> {
    const GONE: &str = "the driver no longer lists this device";
    let platforms = opencl::list_platforms().map_err(|(_, reason)| reason)?;
    let devices = platforms.get(platform).ok_or(GONE)?.get_devices(CL_DEVICE_TYPE_ALL);
    Ok(Device::new(*devices.map_err(describe)?.get(device).ok_or(GONE)?))
}

fn perform(task: Task, device: Device, progress: &Progress) -> Json {
    match task {
        Task::Name => json!(device.get_data(CL_DEVICE_NAME).ok().map(|name| text(&name))),
        Task::Properties => json!(Answers::read_device(&device)),
        Task::KernelProperty(id) => json!(kernels::query(device, id)),
        Task::Check(source) => json!(kernels::check(device, source.as_ref(), progress)),
    }
}
