//! Reads one GPU's facts. A fact that cannot be read is left out, and does not affect the others.

use nvml_wrapper::{Device, error::NvmlError};
use nvml_wrapper_sys::bindings::{NVML_NVLINK_MAX_LINKS, field_id::*};

use super::raw;
use crate::observations::{MigDevice, NvLink, Nvml, NvmlGpu};

/// The limit on MIG device slots to read. It is far more than any GPU has.
const MAX_MIG_DEVICES: u32 = 64;

/// Reads a GPU's facts. Records in `found` which ones need more privilege, or were left unread.
pub(super) fn read(gpu: &Device, found: &mut Nvml) -> NvmlGpu {
    let mut reader = Reader { found };
    let count = |value: Option<i64>| u32::try_from(value?).ok();
    let flag = |value: Option<i64>| Some(value? != 0);
    let [correctable, uncorrectable, pending, failed, single_bit, double_bit, retiring, recovery] =
        raw::fields(
            gpu,
            [
                NVML_FI_DEV_REMAPPED_COR,
                NVML_FI_DEV_REMAPPED_UNC,
                NVML_FI_DEV_REMAPPED_PENDING,
                NVML_FI_DEV_REMAPPED_FAILURE,
                NVML_FI_DEV_RETIRED_SBE,
                NVML_FI_DEV_RETIRED_DBE,
                NVML_FI_DEV_RETIRED_PENDING,
                NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
            ],
        );
    let mig_enabled = reader.optional("mig", gpu.mig_mode()).map(|mode| mode.current == 1);
    let memory = reader.optional("memory", raw::memory(gpu));
    let fabric = reader.optional("fabric", raw::fabric(gpu));
    NvmlGpu {
        pci_device_id: gpu.pci_info().ok().map(|pci| pci.pci_device_id),
        name: reader.optional("model", gpu.name()),
        uuid: reader.optional("uuid", gpu.uuid()),
        serial: reader.optional("serial", gpu.serial()),
        minor: reader.optional("minor", gpu.minor_number()),
        memory_bytes: memory.as_ref().map(|memory| memory.total),
        reserved_memory_bytes: memory.and_then(|memory| memory.reserved),
        architecture: raw::architecture(gpu).ok(),
        compute_capability: gpu.cuda_compute_capability().ok().map(|cc| (cc.major, cc.minor)),
        cuda_cores: reader.optional("sm_count", gpu.num_cores()),
        vbios: reader.optional("vbios", gpu.vbios_version()),
        part_number: reader.optional("part_number", gpu.board_part_number()),
        power_limit_mw: reader.optional("power_limit", gpu.enforced_power_limit()),
        power_limit_default_mw: gpu.power_management_limit_default().ok(),
        power_limit_range_mw: gpu
            .power_management_limit_constraints()
            .ok()
            .map(|range| (range.min_limit, range.max_limit)),
        ecc_enabled: reader
            .optional("ecc", gpu.is_ecc_enabled())
            .map(|ecc| (ecc.currently_enabled, ecc.pending_enabled)),
        remapped_correctable: count(correctable),
        remapped_uncorrectable: count(uncorrectable),
        remap_pending: flag(pending),
        remap_failed: flag(failed),
        retired_pages: count(single_bit.zip(double_bit).and_then(|(a, b)| a.checked_add(b))),
        retirement_pending: flag(retiring),
        recovery_action: count(recovery),
        pcie_max_gen: gpu.max_pcie_link_gen().ok(),
        pcie_max_width: gpu.max_pcie_link_width().ok(),
        mig_enabled,
        mig_devices: if mig_enabled == Some(true) { reader.mig_devices(gpu) } else { Vec::new() },
        nvlinks: nvlinks(gpu),
        fabric_status: fabric.as_ref().map(|fabric| fabric.status),
        fabric: fabric.and_then(|fabric| fabric.clique),
        compute_mode: reader.optional("compute_mode", raw::compute_mode(gpu)),
        persistence_mode: reader.optional("persistence_mode", gpu.is_in_persistent_mode()),
        licensed: reader.optional("licensed", raw::licensed(gpu)).flatten(),
        sram_threshold_exceeded: reader
            .optional("sram_threshold_exceeded", raw::sram_threshold_exceeded(gpu)),
        exhausted_banks: reader.optional("exhausted_banks", raw::exhausted_banks(gpu)),
        repair_pending: reader.optional("remap_pending", raw::repair_pending(gpu)),
        ..NvmlGpu::default()
    }
}

struct Reader<'a> {
    found: &'a mut Nvml,
}

impl Reader<'_> {
    fn optional<T>(&mut self, fact: &str, answer: Result<T, NvmlError>) -> Option<T> {
        if matches!(answer, Err(NvmlError::NoPermission)) {
            self.found.unreadable.push(format!("nvml {fact}"));
        }
        answer.ok()
    }

    /// Reads the MIG devices. NVML's count is the number of slots, and any slot may be empty.
    fn mig_devices(&mut self, gpu: &Device) -> Vec<MigDevice> {
        let slot_count = self.optional("partitions", gpu.mig_device_count()).unwrap_or(0);
        self.found.has_unread_mig_devices |= slot_count > MAX_MIG_DEVICES;
        let device = |index| {
            let mig = self.optional("partitions", gpu.mig_device_by_index(index))?;
            let attributes = mig.attributes().ok();
            let stated_memory =
                attributes.as_ref().and_then(|all| all.memory_size_mb.checked_mul(1 << 20));
            Some(MigDevice {
                index,
                name: mig.name().ok(),
                uuid: mig.uuid().ok(),
                gpu_instance: raw::gpu_instance(&mig).ok(),
                compute_instance: raw::compute_instance(&mig).ok(),
                memory_bytes: stated_memory.or_else(|| Some(raw::memory(&mig).ok()?.total)),
                sm_count: attributes.map(|all| all.multiprocessor_count),
            })
        };
        (0..slot_count.min(MAX_MIG_DEVICES)).filter_map(device).collect()
    }
}

fn nvlinks(gpu: &Device) -> Vec<NvLink> {
    let link = |number| {
        let link = gpu.link_wrapper_for(number);
        Some(match link.is_active().ok()? {
            false => NvLink::default(),
            true => NvLink {
                active: true,
                remote_bus_id: link.remote_pci_info().ok().map(|pci| pci.bus_id),
                remote_type: raw::nvlink_remote_type(gpu, number).ok(),
            },
        })
    };
    // Newer GPUs may have more links than the binding knows of.
    let [stated] = raw::fields(gpu, [NVML_FI_DEV_NVLINK_LINK_COUNT]);
    let count = stated.unwrap_or(0).clamp(NVML_NVLINK_MAX_LINKS.into(), 128) as u32;
    (0..count).filter_map(link).collect()
}
