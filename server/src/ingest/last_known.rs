//! The facts that are kept for a GPU while its driver does not answer, or after it has gone.
//!
//! `fill_in` and `unreported` name every field, without `..`, so that a new fact does not compile until it has a rule.

use gpuinv_proto::v1::{GpuFacts, GpuState, MemoryRepair, NodeFacts, Source, SourceStatus};

/// The reported facts, completed from `before` with those that only a working driver gives. The
/// GPU's state shows that they are only the last known. Keeping them also reveals what changed
/// meanwhile.
pub(crate) fn fill_in(mut now: GpuFacts, before: &GpuFacts, has_rebooted: bool) -> GpuFacts {
    keep_what_rules_judge(&mut now, before, has_rebooted);
    let without_nvml = now.vendor.as_deref() == Some("nvidia") && now.index.is_none();
    if now.state() == GpuState::Ok && !without_nvml {
        return now;
    }
    let before = before.clone();
    let same_driver = now.kernel_driver.is_none()
        || before.kernel_driver.is_none()
        || now.kernel_driver == before.kernel_driver;
    GpuFacts {
        uuid: now.uuid.or(before.uuid),
        serial: now.serial.or(before.serial),
        pcie_serial: now.pcie_serial.or(before.pcie_serial),
        // The name from the PCI id list is worse than the driver's.
        model: before.model.or(now.model),
        memory_bytes: before.memory_bytes.or(now.memory_bytes),
        architecture: now.architecture.or(before.architecture),
        compute_capability: now.compute_capability.or(before.compute_capability),
        sm_count: now.sm_count.or(before.sm_count),
        limits: now.limits.or(before.limits),
        part_number: now.part_number.or(before.part_number),
        vbios: now.vbios.or(before.vbios),
        minor: now.minor.or(before.minor.filter(|_| same_driver)),
        driver_version: now.driver_version.or(before.driver_version.filter(|_| same_driver)),
        power_limits: now.power_limits.or(before.power_limits),
        mig_enabled: now.mig_enabled.or(before.mig_enabled),
        partitions: if now.partitions.is_empty() { before.partitions } else { now.partitions },
        links: if now.links.is_empty() { before.links } else { now.links },
        clique: now.clique.or(before.clique),
        fabric: now.fabric.or(before.fabric.filter(|_| !has_rebooted)),
        compute_mode: if now.compute_mode == 0 { before.compute_mode } else { now.compute_mode },
        persistence_mode: now.persistence_mode.or(before.persistence_mode),
        licensed: now.licensed.or(before.licensed),
        reserved_memory_bytes: now.reserved_memory_bytes.or(before.reserved_memory_bytes),
        pcie_max_gen: before.pcie_max_gen.or(now.pcie_max_gen),
        pcie_max_width: before.pcie_max_width.or(now.pcie_max_width),
        // These describe the present, or are known without the driver.
        slot: now.slot,
        pci: now.pci,
        vendor: now.vendor,
        pci_id: now.pci_id,
        subsystem_id: now.subsystem_id,
        state: now.state,
        state_reason: now.state_reason,
        sources: now.sources,
        index: now.index,
        render_minor: now.render_minor,
        opencl: now.opencl,
        kernel_driver: now.kernel_driver,
        cuda_version: now.cuda_version,
        recovery_action: now.recovery_action,
        memory_repair: now.memory_repair,
        attachment: now.attachment,
        nearest_network_cards: now.nearest_network_cards,
    }
}

/// A driver that stops giving one of these has not mended it. A reboot may have, but for wear.
fn keep_what_rules_judge(now: &mut GpuFacts, before: &GpuFacts, has_rebooted: bool) {
    if let Some(old) = before.memory_repair {
        let new = now.memory_repair.unwrap_or_default();
        let of_boot = if has_rebooted { MemoryRepair::default() } else { old };
        now.memory_repair = Some(MemoryRepair {
            ecc_enabled: new.ecc_enabled.or(of_boot.ecc_enabled),
            ecc_enabled_next: new.ecc_enabled_next.or(of_boot.ecc_enabled_next),
            remap_pending: new.remap_pending.or(of_boot.remap_pending),
            retirement_pending: new.retirement_pending.or(of_boot.retirement_pending),
            remapped_correctable: new.remapped_correctable.or(old.remapped_correctable),
            remapped_uncorrectable: new.remapped_uncorrectable.or(old.remapped_uncorrectable),
            remap_failed: new.remap_failed.or(old.remap_failed),
            retired_pages: new.retired_pages.or(old.retired_pages),
            sram_threshold_exceeded: new.sram_threshold_exceeded.or(old.sram_threshold_exceeded),
            exhausted_banks: new.exhausted_banks.or(old.exhausted_banks),
        });
    }
    if has_rebooted {
        return;
    }
    now.recovery_action = now.recovery_action.take().or(before.recovery_action.clone());
    now.fabric = now.fabric.take().or(before.fabric.clone());
    now.licensed = now.licensed.or(before.licensed);
    if now.compute_mode == 0 {
        now.compute_mode = before.compute_mode;
    }
    if let Some(old) = before.power_limits {
        let new = now.power_limits.get_or_insert(old);
        new.enforced_mw = new.enforced_mw.or(old.enforced_mw);
        new.default_mw = new.default_mw.or(old.default_mw);
    }
}

/// The facts of a GPU that the node no longer reports. The GPU is missing only if the sources that
/// would see it have answered.
pub(crate) fn unreported(before: &GpuFacts, node: &NodeFacts) -> GpuFacts {
    let status = |source| {
        node.sources.iter().find(|report| report.source() == source).map(|report| report.status())
    };
    let in_trouble =
        |source| matches!(status(source), Some(SourceStatus::Failed | SourceStatus::TimedOut));
    let blind = |source| in_trouble(source) || node.paused && source != Source::Sysfs;
    let unlooked_for = match before.state() {
        GpuState::Missing => false,
        _ if before.sources.is_empty() => {
            [Source::Sysfs, Source::Nvml, Source::Opencl].into_iter().any(blind)
        }
        _ if before.sources().any(|source| source == Source::Sysfs) => blind(Source::Sysfs),
        _ => before.sources().any(blind),
    };
    let (state, reason) = match unlooked_for {
        true => (GpuState::Unresponsive, "the sources that saw it do not answer"),
        false => (GpuState::Missing, "it was here, and no source sees it now"),
    };
    let before = before.clone();
    GpuFacts {
        state: state.into(),
        state_reason: Some(reason.to_owned()),
        sources: Vec::new(),
        index: None,
        opencl: Vec::new(),
        // These stay as they were last seen.
        slot: before.slot,
        pci: before.pci,
        uuid: before.uuid,
        serial: before.serial,
        pcie_serial: before.pcie_serial,
        vendor: before.vendor,
        model: before.model,
        pci_id: before.pci_id,
        subsystem_id: before.subsystem_id,
        minor: before.minor,
        render_minor: before.render_minor,
        memory_bytes: before.memory_bytes,
        architecture: before.architecture,
        compute_capability: before.compute_capability,
        sm_count: before.sm_count,
        limits: before.limits,
        vbios: before.vbios,
        part_number: before.part_number,
        kernel_driver: before.kernel_driver,
        driver_version: before.driver_version,
        cuda_version: before.cuda_version,
        power_limits: before.power_limits,
        memory_repair: before.memory_repair,
        recovery_action: before.recovery_action,
        mig_enabled: before.mig_enabled,
        partitions: before.partitions,
        links: before.links,
        clique: before.clique,
        fabric: before.fabric,
        compute_mode: before.compute_mode,
        persistence_mode: before.persistence_mode,
        licensed: before.licensed,
        reserved_memory_bytes: before.reserved_memory_bytes,
        attachment: before.attachment,
        pcie_max_gen: before.pcie_max_gen,
        pcie_max_width: before.pcie_max_width,
        nearest_network_cards: before.nearest_network_cards,
    }
}
