//! Where devices are attached: bridges, NUMA node, CPUs, and the nearest network cards.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{PciAddress, ranges, topology};
use gpuinv_proto::v1::{Attachment, GpuFacts, NearNetworkCard, NetworkCard};

use crate::observations::{
    Host, PciDevice, Sysfs,
    link::{self, LinkLocation},
};

/// Sockets and cores numbered from 0 without gaps, socket by socket, as hwloc and Slurm number them.
pub(super) struct CpuNumbers {
    /// The socket and core of each CPU.
    pub by_cpu: BTreeMap<u32, (u32, u32)>,
    pub sockets: usize,
    pub cores: usize,
}

impl CpuNumbers {
    /// Numbers sockets and cores by their lowest CPU, and not by their firmware ids.
    pub(super) fn new(host: &Host) -> Self {
        let mut sockets = BTreeMap::new();
        let mut first_cpus = BTreeMap::new();
        for (&cpu, &(package, core)) in &host.cpus {
            let next = sockets.len() as u32;
            let socket = *sockets.entry(package).or_insert(next);
            first_cpus.entry((package, core)).or_insert((socket, cpu));
        }
        let cores: BTreeSet<_> = first_cpus.values().collect();
        let core_numbers: BTreeMap<_, _> = cores.into_iter().zip(0..).collect();
        let number_cpu = |(&cpu, ids)| {
            let first = first_cpus.get(ids)?;
            Some((cpu, (first.0, *core_numbers.get(first)?)))
        };
        let by_cpu = host.cpus.iter().filter_map(number_cpu).collect();
        Self { by_cpu, sockets: sockets.len(), cores: first_cpus.len() }
    }
}

pub(super) fn build(sysfs: &Sysfs, address: PciAddress, device: &PciDevice) -> Attachment {
    let mut path = device.path.clone();
    if let Some(LinkLocation::CardSwitch(_)) = link::locate(sysfs, address) {
        path.truncate(path.len().saturating_sub(2));
    }
    let cpus = device.file("local_cpulist").and_then(ranges::parse);
    let numbers = CpuNumbers::new(&sysfs.host);
    let (sockets, cores): (BTreeSet<_>, BTreeSet<_>) =
        cpus.iter().flatten().filter_map(|cpu| numbers.by_cpu.get(cpu).copied()).unzip();
    Attachment {
        path,
        numa: device.number("numa_node"),
        sockets: sockets.into_iter().collect(),
        cpus: cpus.as_ref().map(ranges::format),
        cores: (!cores.is_empty()).then(|| ranges::format(&cores)),
    }
}

pub(super) fn find_nearest_network_cards(gpus: &mut [GpuFacts], cards: &[NetworkCard]) {
    for gpu in gpus {
        let distance = |card: &NetworkCard| {
            topology::distance(gpu.attachment.as_ref()?, card.attachment.as_ref()?)
        };
        let Some(min_distance) = cards.iter().filter_map(distance).min() else { continue };
        let near = |card: &NetworkCard| NearNetworkCard {
            name: card.name.clone().unwrap_or_else(|| card.pci.clone()),
            distance: min_distance.to_string(),
        };
        gpu.nearest_network_cards =
            cards.iter().filter(|card| distance(card) == Some(min_distance)).map(near).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_numbered_socket_by_socket_whatever_the_kernel_calls_them() {
        // Even CPUs on one socket and odd on the other, with gaps in the core ids and two threads each.
        let cpus = (0..8).map(|cpu| (cpu, (i64::from(cpu % 2) * 3, i64::from(cpu % 4 / 2) * 8)));
        let numbers = CpuNumbers::new(&Host { cpus: cpus.collect(), ..Host::default() });
        assert_eq!((numbers.sockets, numbers.cores), (2, 4));
        let first_threads = [(0, 0), (1, 2), (0, 1), (1, 3)];
        assert_eq!(Vec::from_iter(numbers.by_cpu.into_values()), [first_threads; 2].concat());
    }
}
