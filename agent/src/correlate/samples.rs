//! Gives each device its samples, and each GPU its processes.

use std::collections::BTreeMap;

use gpuinv_model::{Metric, Readings, limits::PROCESSES_PER_NODE, tick::Device};
use gpuinv_proto::v1::{GpuFacts, Partition, Process};

use super::{address, clean};
use crate::observations::{
    GpuProcess, NvmlSample, Samples,
    cgroup::{pod, slurm_job},
};

pub(crate) fn device_readings(device: Device, samples: &Samples) -> Readings {
    let found = match device {
        Device::Gpu(gpu) => return readings(gpu, samples),
        Device::Mig(gpu, id) => nvml_sample(gpu, samples).and_then(|sample| sample.mig.get(&id)),
        Device::Port(port) => samples.ports.get(&port.name()),
    };
    found.copied().unwrap_or_default().plausible()
}

pub(crate) fn readings(gpu: &GpuFacts, samples: &Samples) -> Readings {
    let nvml = nvml_sample(gpu, samples).map(|sample| {
        let mut readings = sample.readings;
        let whole = &mut readings[Metric::SmActive];
        *whole = whole.or_else(|| sum_sm_active(gpu, sample));
        readings
    });
    let sysfs = address(gpu).and_then(|address| samples.sysfs.get(&address)).copied();
    nvml.unwrap_or_default().plausible().or(&sysfs.unwrap_or_default().plausible())
}

/// A GPU that MIG splits is measured only by its instances. Each counts by its share of the SMs.
fn sum_sm_active(gpu: &GpuFacts, sample: &NvmlSample) -> Option<i64> {
    let weigh = |device: &Partition| {
        let active = sample.mig.get(&device.gpu_instance?)?.plausible()[Metric::SmActive]?;
        Some(active * i64::from(device.sm_count?))
    };
    let sum: i64 = gpu.partitions.iter().map(weigh).sum::<Option<_>>()?;
    sum.checked_div(gpu.sm_count?.into()).filter(|_| !gpu.partitions.is_empty())
}

fn nvml_sample<'a>(gpu: &GpuFacts, samples: &'a Samples) -> Option<&'a NvmlSample> {
    samples.nvml.get(&gpu.index?)
}

fn running_on<'a>(gpu: &GpuFacts, samples: &'a Samples) -> &'a [GpuProcess] {
    let by_nvml = nvml_sample(gpu, samples).map(|sample| &sample.processes);
    by_nvml.or_else(|| samples.processes.get(&address(gpu)?)).map_or(&[], Vec::as_slice)
}

pub(crate) fn processes(gpus: &[GpuFacts], samples: &Samples) -> Vec<Process> {
    let processes = gpus.iter().flat_map(|gpu| {
        running_on(gpu, samples).iter().map(|process| {
            let owner = samples.owners.get(&process.pid);
            let cgroup = owner.and_then(|owner| owner.cgroup.as_deref()).unwrap_or_default();
            let job_id = owner.and_then(|owner| owner.slurm_job_id).map(|id| id.to_string());
            Process {
                slot: gpu.slot.clone(),
                pid: process.pid,
                name: clean::text(owner.and_then(|owner| owner.name.as_ref())),
                user: clean::text(owner.and_then(|owner| owner.user.as_ref())),
                memory_bytes: process.memory_bytes,
                compute: process.compute,
                slurm_job: job_id.or_else(|| clean::text(slurm_job(cgroup))),
                pod: pod(cgroup),
                gpu_instance: process.gpu_instance,
            }
        })
    });
    let mut processes: Vec<_> = processes.collect();
    if processes.len() > PROCESSES_PER_NODE {
        // Keep the first processes of every GPU and MIG device, so that no used device appears
        // free.
        let mut counts = BTreeMap::new();
        processes.sort_by_cached_key(|process| {
            let key = (process.slot.clone(), process.gpu_instance, process.compute);
            *counts.entry(key).and_modify(|count| *count += 1).or_insert(0)
        });
        processes.truncate(PROCESSES_PER_NODE);
    }
    processes
}
