//! The child's side: NVML, loaded at the first request.

use std::io;

use gpuinv_model::limits::GPUS_PER_NODE;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Feature, FeatureError, Getter, Gpu, Reading, Setting, Target};
use crate::{
    observations::Status,
    probe::{self, Progress},
    sources::nvml::library,
};

pub(crate) const ROLE: &str = "nvml-features";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered by the GPUs, or by the status and reason of a library that failed.
    Gpus,
    /// Answered by what the task names, or by a `FeatureError`.
    Gpu { index: u32, task: Task },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Gives a `Reading` or a `FeatureError` for each name.
    Get(Vec<String>),
    /// Gives `Allowed`.
    Allowed(Setting),
    /// Gives nothing.
    Set(Setting, Target),
}

pub(crate) fn serve() -> io::Result<()> {
    let mut loaded = None;
    probe::serve(|request, progress| {
        // A failed load is retried at the next request, so that a trace continues when the driver
        // is back.
        let nvml = loaded.map_or_else(library::load, Ok);
        loaded = nvml.as_ref().ok().copied();
        match request {
            Request::Gpus => json!(nvml.and_then(|nvml| gpus(nvml, progress))),
            Request::Gpu { index, task } => {
                let nvml = nvml.map_err(|(_, reason)| FeatureError::Failed(reason));
                json!(nvml.and_then(|nvml| perform(task, nvml, index, progress)))
            }
        }
    })
}

fn gpus(nvml: &Nvml, progress: &Progress) -> Result<Vec<Gpu>, (Status, String)> {
    let count = nvml.device_count().map_err(|error| (Status::Failed, library::describe(&error)))?;
    if count as usize > GPUS_PER_NODE {
        let reason = format!("NVML counts {count} GPUs, and the limit is {GPUS_PER_NODE}");
        return Err((Status::Failed, reason));
    }
    let gpu = |index| {
        progress.step();
        let device = nvml.device_by_index(index).ok();
        let pci = device.as_ref().and_then(|gpu| gpu.pci_info().ok()?.bus_id.parse().ok());
        Gpu { index, pci, uuid: device.and_then(|gpu| gpu.uuid().ok()) }
    };
    Ok((0..count).map(gpu).collect())
}

fn perform(task: Task, nvml: &Nvml, index: u32, progress: &Progress) -> Result<Json, FeatureError> {
    let gpu = nvml.device_by_index(index).map_err(FeatureError::from);
    Ok(match task {
        Task::Get(names) => {
            let readings = names.iter().map(|name| {
                progress.step();
                read(name, nvml, gpu.as_ref())
            });
            json!(readings.collect::<Vec<_>>())
        }
        Task::Allowed(setting) => json!(setting.allowed(&gpu?)?),
        Task::Set(setting, target) => json!(setting.apply(&gpu?, target)?),
    })
}

fn read(
    name: &str,
    nvml: &Nvml,
    gpu: Result<&Device, &FeatureError>,
) -> Result<Reading, FeatureError> {
    match Feature::named(name).map_err(FeatureError::Failed)?.getter {
        Getter::Unreadable => Err(FeatureError::Unsupported),
        Getter::Node(read) => Ok(read(nvml)?),
        Getter::Gpu(read) => Ok(read(gpu.map_err(FeatureError::clone)?)?),
    }
}
