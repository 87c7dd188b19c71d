//! Joins the observations of all sources into one inventory. Every function here is pure.
//!
//! sysfs decides which GPUs exist. NVML and OpenCL add facts to them, matched by PCI address. They
//! add a new GPU only if sysfs cannot see it.

mod attachment;
pub(crate) mod clean;
mod kfd;
mod node;
mod nvml;
mod omissions;
mod opencl;
mod samples;
mod sysfs;

use std::collections::BTreeMap;

use gpuinv_model::{DeviceClass, Metric, PciAddress, limits::GPUS_PER_NODE};
use gpuinv_proto::v1::{GpuFacts, Inventory};
pub(crate) use node::source_durations;
pub(crate) use omissions::omitted_processes;
pub(crate) use samples::{pod, processes, readings, slurm_job};

use crate::observations::Observations;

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
    let inventory = Inventory {
        node: Some(node),
        gpus,
        metrics: DeviceClass::Gpu.metrics().map(Metric::id).collect(),
        opencl_profiles,
        ..Inventory::default()
    };
    (inventory, omissions)
}

pub(crate) fn address(gpu: &GpuFacts) -> Option<PciAddress> {
    gpu.pci.as_deref()?.parse().ok()
}

fn position(gpus: &[GpuFacts], pci: PciAddress) -> Option<usize> {
    gpus.iter().position(|gpu| address(gpu) == Some(pci))
}

/// Finds the GPU that a kernel log line refers to. The log gives no PCI function number.
pub(crate) fn resolve_fault_address(gpus: &[GpuFacts], logged: PciAddress) -> PciAddress {
    let fitting: Vec<_> =
        gpus.iter().filter_map(address).filter(|gpu| gpu.same_device(logged)).collect();
    if let [only] = fitting[..] { only } else { logged }
}

fn name_slots(gpus: &mut [GpuFacts]) {
    let mut unaddressed = 0..;
    for gpu in gpus {
        let made_up = || format!("no-pci-{}", unaddressed.next().unwrap_or_default());
        gpu.slot = gpu.pci.clone().unwrap_or_else(made_up);
    }
}
