//! What AMD's compute driver adds: partitions, XGMI links and the unique id.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::{GpuFacts, GpuState, LinkEnd, LinkKind, Partition, PeerLink, Source};

use super::{clean, position, sysfs};
use crate::observations::{AMD, KfdNode, Sysfs};

impl KfdNode {
    fn property(&self, name: &str) -> Option<u32> {
        (*self.properties.get(name)?).try_into().ok()
    }

    fn location(&self) -> Option<PciAddress> {
        let location = self.property("location_id")?;
        let domain = self.property("domain").unwrap_or(0);
        PciAddress::new(domain, location >> 8, location >> 3 & 0x1f, location & 7)
    }

    fn compute_units(&self) -> Option<u32> {
        self.property("simd_count")?.checked_div(self.property("simd_per_cu")?)
    }
}

/// Returns the physical GPU for an address. Partitions report PCI functions 1 to 7, which do not
/// exist on the bus.
pub(super) fn whole_gpu(sysfs: &Sysfs, address: PciAddress) -> PciAddress {
    let is_partition = !sysfs.devices.contains_key(&address)
        && sysfs.kfd.iter().any(|node| node.location() == Some(address));
    sysfs.physical(if is_partition { PciAddress { function: 0, ..address } } else { address })
}

/// The physical GPU for each of the numbers that KFD's process files use.
pub(crate) fn gpus_by_kfd_id(sysfs: &Sysfs) -> BTreeMap<u64, PciAddress> {
    let pair = |node: &KfdNode| Some((node.gpu_id?, whole_gpu(sysfs, node.location()?)));
    sysfs.kfd.iter().filter_map(pair).collect()
}

pub(super) fn join(gpus: &mut Vec<GpuFacts>, sysfs: &Sysfs) {
    let located =
        sysfs.kfd.iter().filter_map(|node| Some((node, whole_gpu(sysfs, node.location()?))));
    let mut nodes_by_gpu: BTreeMap<PciAddress, Vec<&KfdNode>> = BTreeMap::new();
    let mut gpu_by_node = BTreeMap::new();
    for (node, address) in located {
        nodes_by_gpu.entry(address).or_default().push(node);
        gpu_by_node.insert(node.id, address);
    }
    for (address, nodes) in nodes_by_gpu {
        let at = position(gpus, address).unwrap_or_else(|| {
            gpus.push(build_from_kfd(address, nodes[0]));
            gpus.len() - 1
        });
        let mode =
            sysfs.devices.get(&address).and_then(|device| device.file("current_compute_partition"));
        describe(&mut gpus[at], &nodes, mode);
        let peers =
            nodes.iter().flat_map(|node| &node.xgmi_peers).filter_map(|id| gpu_by_node.get(id));
        let peers: BTreeSet<_> = peers.filter(|&&peer| peer != address).collect();
        gpus[at].links = peers.into_iter().map(xgmi_link).collect();
    }
}

fn build_from_kfd(address: PciAddress, node: &KfdNode) -> GpuFacts {
    let ids = node.property("device_id").and_then(|id| Some((AMD, id.try_into().ok()?)));
    GpuFacts {
        pci: Some(address.to_string()),
        vendor: Some("amd".to_owned()),
        model: ids.and_then(sysfs::listed_name),
        pci_id: ids.map(sysfs::pci_id),
        state: GpuState::Ok.into(),
        sources: vec![Source::Sysfs.into()],
        ..GpuFacts::default()
    }
}

fn describe(gpu: &mut GpuFacts, nodes: &[&KfdNode], mode: Option<&str>) {
    let first = nodes[0];
    gpu.uuid = gpu.uuid.take().or_else(|| sysfs::amd_uuid(*first.properties.get("unique_id")?));
    gpu.render_minor = gpu.render_minor.or(first.property("drm_render_minor"));
    gpu.architecture =
        first.property("gfx_target_version").filter(|&version| version > 0).map(|version| {
            format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
        });
    gpu.sm_count = nodes.iter().try_fold(0u32, |sum, node| sum.checked_add(node.compute_units()?));
    if nodes.len() == 1 {
        gpu.memory_bytes = gpu.memory_bytes.or(first.memory_bytes);
        return;
    }
    let partition = |(index, node): (u32, &&KfdNode)| Partition {
        index,
        profile: clean::text(mode),
        memory_bytes: node.memory_bytes,
        sm_count: node.compute_units(),
        render_minor: node.property("drm_render_minor"),
        ..Partition::default()
    };
    gpu.partitions = (0..).zip(nodes).map(partition).collect();
}

fn xgmi_link(peer: &PciAddress) -> PeerLink {
    PeerLink {
        kind: LinkKind::Xgmi.into(),
        active: true,
        count: 1,
        far_end: LinkEnd::Gpu.into(),
        peer_pci: Some(peer.to_string()),
    }
}
