//! Finds the GPU that a logged fault is about.

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::{FaultKind, GpuFacts};

use super::address;
use crate::observations::{FaultEvent, Sysfs};

/// Gives an event the address of its GPU. Drops a PCIe error that is not about exactly one GPU.
pub(crate) fn resolve_fault(
    gpus: &[GpuFacts],
    sysfs: &Sysfs,
    event: FaultEvent,
) -> Option<FaultEvent> {
    // An Xid has no function number, and a PCIe error may name the card's audio function.
    let functions = || gpus.iter().filter_map(address).filter(|gpu| gpu.same_device(event.pci));
    let logged = sysfs.physical(event.pci);
    let named = functions().find(|&gpu| gpu == logged).or_else(|| only(functions()));
    let pci = match event.kind {
        FaultKind::PcieUnrecovered => named.or_else(|| only_gpu_below(sysfs, event.pci))?,
        _ => named.unwrap_or(logged),
    };
    Some(FaultEvent { pci, ..event })
}

fn only_gpu_below(sysfs: &Sysfs, bridge: PciAddress) -> Option<PciAddress> {
    let bridge = bridge.to_string();
    only(sysfs.gpus().filter(|(_, gpu)| gpu.path.contains(&bridge)).map(|(&address, _)| address))
}

fn only(mut addresses: impl Iterator<Item = PciAddress>) -> Option<PciAddress> {
    addresses.next().filter(|_| addresses.next().is_none())
}
