//! Adds NVML's facts to the GPUs, and marks those that NVML should report but does not.

use std::collections::BTreeMap;

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::{
    ComputeMode, GpuFacts, GpuState, LinkEnd, LinkKind, MemoryRepair, Partition, PeerLink,
    PowerLimits, Source,
};

use super::{clean, fabric, position, sysfs};
use crate::observations::{MigDevice, NvLink, Nvml, NvmlGpu, Outcome, Role, Status, Sysfs};

/// Architecture names by NVML's number.
const ARCHITECTURES: [(u32, &str); 10] = [
    (2, "Kepler"),
    (3, "Maxwell"),
    (4, "Pascal"),
    (5, "Volta"),
    (6, "Turing"),
    (7, "Ampere"),
    (8, "Ada Lovelace"),
    (9, "Hopper"),
    (10, "Blackwell"),
    (13, "Rubin"),
];
const RECOVERY_ACTIONS: [&str; 6] =
    ["none", "reset", "reboot", "drain_p2p", "drain_and_reset", "recover_imex_domain"];

pub(super) fn join(gpus: &mut Vec<GpuFacts>, nvml: &Outcome<Nvml>, sysfs: &Sysfs) {
    let mut unaddressed = Vec::new();
    for seen in &nvml.found.gpus {
        let Some(address) = bus_address(&seen.bus_id) else {
            unaddressed.push(seen);
            continue;
        };
        let address = sysfs.physical(address);
        let at = position(gpus, address).unwrap_or_else(|| add(gpus, Some(address)));
        describe(&mut gpus[at], seen, &nvml.found, sysfs);
    }
    let missing: Vec<_> = (0..gpus.len()).filter(|&at| is_missing_from_nvml(&gpus[at])).collect();
    match (&unaddressed[..], &missing[..]) {
        ([seen], &[at]) if nvml.found.errors.is_empty() => {
            describe(&mut gpus[at], seen, &nvml.found, sysfs)
        }
        (_, []) => {
            for seen in unaddressed {
                let at = add(gpus, None);
                describe(&mut gpus[at], seen, &nvml.found, sysfs);
            }
        }
        // The GPUs without an address are among those on the bus, but they cannot be matched.
        _ => {}
    }
    if nvml.status != Status::Absent {
        for gpu in gpus.iter_mut().filter(|gpu| is_missing_from_nvml(gpu)) {
            gpu.set_state(GpuState::Unresponsive);
            gpu.state_reason = clean::text(Some(match &nvml.reason {
                Some(reason) => format!("NVML does not report it: {reason}"),
                None => "NVML does not report it".to_owned(),
            }));
        }
    }
}

/// Parses NVML's bus id. A GPU that is not a PCI device has none, or one with all bits set.
fn bus_address(bus_id: &Option<String>) -> Option<PciAddress> {
    bus_id.as_ref()?.parse().ok()
}

fn is_missing_from_nvml(gpu: &GpuFacts) -> bool {
    gpu.kernel_driver.as_deref() == Some("nvidia")
        && gpu.state() == GpuState::Ok
        && gpu.index.is_none()
}

fn add(gpus: &mut Vec<GpuFacts>, address: Option<PciAddress>) -> usize {
    gpus.push(GpuFacts {
        pci: address.map(|address| address.to_string()),
        vendor: Some("nvidia".to_owned()),
        ..GpuFacts::default()
    });
    gpus.len() - 1
}

fn describe(gpu: &mut GpuFacts, seen: &NvmlGpu, nvml: &Nvml, sysfs: &Sysfs) {
    let ids = seen.pci_device_id.filter(|&id| id != 0).map(|id| (id as u16, (id >> 16) as u16));
    let known = std::mem::take(gpu);
    *gpu = GpuFacts {
        uuid: clean::identifier(seen.uuid.as_ref()),
        serial: clean::identifier(seen.serial.as_ref()),
        model: clean::text(seen.name.as_ref()).or(known.model).or_else(|| sysfs::listed_name(ids?)),
        pci_id: known.pci_id.or(ids.map(sysfs::pci_id)),
        state: if seen.lost.is_some() { GpuState::Unresponsive } else { GpuState::Ok }.into(),
        state_reason: clean::text(seen.lost.as_ref()),
        index: Some(seen.index),
        minor: seen.minor,
        memory_bytes: seen.memory_bytes.filter(|&bytes| bytes > 0),
        reserved_memory_bytes: seen
            .reserved_memory_bytes
            .filter(|&reserved| Some(reserved) < seen.memory_bytes),
        architecture: ARCHITECTURES
            .iter()
            .find(|&&(number, _)| seen.architecture == Some(number))
            .map(|&(_, name)| name.to_owned()),
        compute_capability: seen
            .compute_capability
            .map(|(major, minor)| format!("{major}.{minor}")),
        sm_count: sm_count(seen),
        vbios: clean::text(seen.vbios.as_ref()),
        part_number: clean::identifier(seen.part_number.as_ref()),
        driver_version: clean::text(nvml.driver_version.as_ref()).or(known.driver_version),
        cuda_version: nvml
            .cuda_version
            .map(|version| format!("{}.{}", version / 1000, version % 1000 / 10)),
        power_limits: power_limits(seen),
        memory_repair: memory_repair(seen),
        recovery_action: seen.recovery_action.map(|action| {
            RECOVERY_ACTIONS
                .get(action as usize)
                .map_or(format!("action_{action}"), |&name| name.to_owned())
        }),
        mig_enabled: seen.mig_enabled,
        partitions: seen.mig_devices.iter().map(partition).collect(),
        links: links(&seen.nvlinks, sysfs),
        // A standalone board reports a zero cluster UUID. Using it would put all such boards in one
        // clique.
        clique: seen
            .fabric
            .filter(|(cluster, _)| *cluster != [0; 16])
            .map(|(cluster, clique)| format!("{}.{clique}", clean::uuid(cluster))),
        fabric: seen.fabric_status.and_then(fabric::describe),
        compute_mode: compute_mode(seen.compute_mode).into(),
        persistence_mode: seen.persistence_mode,
        licensed: seen.licensed,
        pcie_max_gen: seen.pcie_max_gen.or(known.pcie_max_gen),
        pcie_max_width: seen.pcie_max_width.or(known.pcie_max_width),
        ..known
    };
    if seen.lost.is_none() && !gpu.sources().any(|source| source == Source::Nvml) {
        gpu.push_sources(Source::Nvml);
    }
}

fn compute_mode(number: Option<u32>) -> ComputeMode {
    match number {
        Some(0) => ComputeMode::Default,
        // For one thread, which old drivers had, or for one process.
        Some(1 | 3) => ComputeMode::Exclusive,
        Some(2) => ComputeMode::Prohibited,
        _ => ComputeMode::Unspecified,
    }
}

/// NVML counts CUDA cores, and each compute capability has a fixed number of them in an SM.
fn sm_count(seen: &NvmlGpu) -> Option<u32> {
    let per_sm = match seen.compute_capability? {
        (3, _) => 192,
        (6, 0) | (7, _) | (8, 0) => 64,
        (5..=12, _) => 128,
        _ => return None,
    };
    seen.cuda_cores.filter(|&cores| cores > 0 && cores % per_sm == 0).map(|cores| cores / per_sm)
}

fn power_limits(seen: &NvmlGpu) -> Option<PowerLimits> {
    let (min_mw, max_mw) = seen.power_limit_range_mw.unzip();
    let limits = PowerLimits {
        enforced_mw: seen.power_limit_mw,
        default_mw: seen.power_limit_default_mw,
        min_mw,
        max_mw,
    };
    (limits != PowerLimits::default()).then_some(limits)
}

fn memory_repair(seen: &NvmlGpu) -> Option<MemoryRepair> {
    let (ecc_enabled, ecc_enabled_next) = seen.ecc_enabled.unzip();
    let repair = MemoryRepair {
        ecc_enabled,
        ecc_enabled_next,
        remapped_correctable: seen.remapped_correctable,
        remapped_uncorrectable: seen.remapped_uncorrectable,
        remap_pending: seen.remap_pending.max(seen.repair_pending),
        remap_failed: seen.remap_failed,
        retired_pages: seen.retired_pages,
        retirement_pending: seen.retirement_pending,
        sram_threshold_exceeded: seen.sram_threshold_exceeded,
        exhausted_banks: seen.exhausted_banks,
    };
    (repair != MemoryRepair::default()).then_some(repair)
}

fn partition(mig: &MigDevice) -> Partition {
    Partition {
        index: mig.index,
        uuid: clean::identifier(mig.uuid.as_ref()),
        // A MIG device's name is its GPU's, then " MIG " and the profile.
        profile: clean::text(mig.name.as_ref().and_then(|name| Some(name.rsplit_once("MIG ")?.1))),
        gpu_instance: mig.gpu_instance,
        compute_instance: mig.compute_instance,
        memory_bytes: mig.memory_bytes,
        sm_count: mig.sm_count,
        render_minor: None,
    }
}

/// Groups the NVLinks by their far end, and counts them.
fn links(nvlinks: &[NvLink], sysfs: &Sysfs) -> Vec<PeerLink> {
    let stated_end = |link: &NvLink| {
        let peer = bus_address(&link.remote_bus_id).and_then(|peer| sysfs.devices.get(&peer));
        match (link.remote_type, peer.map(|device| device.role())) {
            (_, Some(Role::NvSwitch)) | (Some(2), _) => LinkEnd::Switch,
            (_, Some(Role::Gpu)) | (Some(0), _) => LinkEnd::Gpu,
            (Some(1), _) => LinkEnd::Cpu,
            _ => LinkEnd::Unspecified,
        }
    };
    // On a board with NVSwitches, every link goes to a switch.
    let switched = nvlinks.iter().any(|link| stated_end(link) == LinkEnd::Switch);
    let mut counts = BTreeMap::new();
    for link in nvlinks {
        let peer = bus_address(&link.remote_bus_id);
        let end = match stated_end(link) {
            LinkEnd::Unspecified if switched && link.active => LinkEnd::Switch,
            end => end,
        };
        *counts.entry((!link.active, peer, end)).or_insert(0) += 1;
    }
    let link = |((down, peer, end), count): ((bool, Option<PciAddress>, LinkEnd), u32)| PeerLink {
        kind: LinkKind::Nvlink.into(),
        active: !down,
        count,
        far_end: end.into(),
        peer_pci: peer.map(|peer| peer.to_string()),
    };
    counts.into_iter().map(link).collect()
}
