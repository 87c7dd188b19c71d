//! Describes what was left out of a node's reports because of a limit.

use gpuinv_model::limits::{GPUS_PER_NODE, PORTS_PER_NODE, PROCESSES_PER_NODE};

use crate::observations::Observations;

fn describe_excess(limit: usize, count: usize, things: &str) -> Option<String> {
    (count > limit).then(|| format!("{} of {count} {things}", count - limit))
}

/// `gpu_count` is the number of GPUs from all sources. NVML may count more GPUs than it opened.
pub(super) fn list_for_inventory(seen: &Observations, gpu_count: usize) -> Vec<String> {
    let nvml = &seen.nvml.found;
    let by_nvml = nvml.gpus.len() + nvml.errors.len() + nvml.unopened_gpus as usize;
    let mut omissions =
        Vec::from_iter(describe_excess(GPUS_PER_NODE, gpu_count.max(by_nvml), "GPUs"));
    if nvml.has_unread_mig_devices {
        omissions.push("some MIG devices".to_owned());
    }
    omissions.extend(describe_excess(PORTS_PER_NODE, seen.sysfs.found.ports.len(), "ports"));
    omissions
}

pub(crate) fn omitted_processes(seen: &Observations) -> Option<String> {
    let count = seen.samples.all_processes().count();
    describe_excess(PROCESSES_PER_NODE, count, "processes")
}
