//! Joins the observations of all sources into one inventory. Every function here is pure.
//!
//! sysfs decides which GPUs exist. NVML and OpenCL add facts to them, matched by PCI address. They
//! add a new GPU only if sysfs cannot see it.

mod attachment;
pub(crate) mod clean;
mod diag_runs;
mod fabric;
mod faults;
mod kfd;
mod node;
mod nvml;
mod omissions;
mod opencl;
mod ports;
mod samples;
mod sysfs;

use std::collections::BTreeMap;

pub(crate) use diag_runs::diag_runs;
pub(crate) use faults::resolve_fault;
use gpuinv_model::{PciAddress, limits::GPUS_PER_NODE, tick};
use gpuinv_proto::v1::{GpuFacts, Inventory};
pub(crate) use kfd::gpus_by_kfd_id;
pub(crate) use node::source_durations;
pub(crate) use omissions::omitted_processes;
pub(crate) use samples::{device_readings, processes, readings};

use crate::observations::Observations;
pub(crate) use crate::observations::cgroup::{pod, slurm_job};

/// Builds the node's inventory. The reporter adds the labels, the interval and the hash later.
pub(crate) fn inventory(seen: &Observations) -> Inventory {
    inventory_and_omissions(seen).0
}

/// Builds the inventory, and lists what was left out because of a limit.
pub(crate) fn inventory_and_omissions(seen: &Observations) -> (Inventory, Vec<String>) {
    let sysfs = &seen.sysfs.found;
    let mut gpus = sysfs::gpus(sysfs);
    kfd::join(&mut gpus, sysfs);
    nvml::join(&mut gpus, &seen.nvml, sysfs);
    let mut opencl_profiles = BTreeMap::new();
    let other_opencl_devices =
        opencl::join(&mut gpus, &seen.opencl.found, sysfs, &mut opencl_profiles);

    gpus.sort_by_key(|gpu| (gpu.pci.is_none(), address(gpu)));
    let omissions = omissions::list_for_inventory(seen, gpus.len());
    gpus.truncate(GPUS_PER_NODE);
    name_slots(&mut gpus);
    let mut node = node::facts(seen);
    node.other_opencl_devices = other_opencl_devices;
    attachment::find_nearest_network_cards(&mut gpus, &node.network_cards);
    let mut inventory =
        Inventory { node: Some(node), gpus, opencl_profiles, ..Inventory::default() };
    tick::declare_metrics(&mut inventory);
    (inventory, omissions)
}

pub(crate) fn address(gpu: &GpuFacts) -> Option<PciAddress> {
    gpu.pci.as_deref()?.parse().ok()
}

fn position(gpus: &[GpuFacts], pci: PciAddress) -> Option<usize> {
    gpus.iter().position(|gpu| address(gpu) == Some(pci))
}

fn name_slots(gpus: &mut [GpuFacts]) {
    let mut unaddressed = 0..;
    for gpu in gpus {
        let made_up = || format!("no-pci-{}", unaddressed.next().unwrap_or_default());
        gpu.slot = gpu.pci.clone().unwrap_or_else(made_up);
    }
}
