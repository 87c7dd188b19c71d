//! The facts that sysfs gives about each GPU.

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::{GpuFacts, GpuState, MemoryRepair, PowerLimits, Source};

use super::{attachment, clean};
use crate::observations::{
    AMD, BAD_PAGES_FILE, INTEL, PciDevice, SURVIVABILITY_FILE, Sysfs, link, vendor_name,
};

pub(super) fn gpus(sysfs: &Sysfs) -> Vec<GpuFacts> {
    sysfs.gpus().map(|(&address, device)| gpu(sysfs, address, device)).collect()
}

pub(super) fn pci_id((vendor, device): (u16, u16)) -> String {
    format!("{vendor:04x}:{device:04x}")
}

pub(super) fn listed_name((vendor, device): (u16, u16)) -> Option<String> {
    pci_ids::Device::from_vid_pid(vendor, device).map(|device| device.name().to_owned())
}

/// AMD's 64-bit id in the form that ROCm shows and `ROCR_VISIBLE_DEVICES` takes.
pub(super) fn amd_uuid(unique_id: u64) -> Option<String> {
    clean::identifier(Some(format!("GPU-{unique_id:016x}")))
}

fn gpu(sysfs: &Sysfs, address: PciAddress, device: &PciDevice) -> GpuFacts {
    let (state, state_reason) = state(device, sysfs.stuck_gpus.contains(&address));
    // `serial_number` holds the board's serial under amdgpu, and the PCIe serial for other devices.
    let serial = clean::identifier(device.file("serial_number"));
    let link = link::locate(sysfs, address)
        .and_then(|location| link::max_supported(sysfs.devices.get(&location.address())?));
    GpuFacts {
        pci: Some(address.to_string()),
        uuid: device.file("unique_id").and_then(|id| amd_uuid(u64::from_str_radix(id, 16).ok()?)),
        serial: serial
            .clone()
            .filter(|serial| device.vendor() == Some(AMD) && !clean::is_pcie_serial(serial)),
        pcie_serial: serial.filter(|serial| clean::is_pcie_serial(serial)),
        vendor: device.vendor().and_then(vendor_name).map(str::to_owned),
        model: clean::text(device.file("product_name"))
            .or_else(|| clean::text(device.listed_name.as_ref()))
            .or_else(|| listed_name(device.ids()?)),
        pci_id: device.ids().map(pci_id),
        subsystem_id: device.subsystem_ids().filter(|&ids| ids != (0, 0)).map(pci_id),
        state: state.into(),
        state_reason,
        sources: vec![Source::Sysfs.into()],
        render_minor: device
            .entries("drm")
            .find_map(|name| name.strip_prefix("renderD")?.parse().ok()),
        memory_bytes: memory(device),
        vbios: clean::text(device.file("vbios_version")),
        part_number: clean::identifier(device.file("product_number")),
        kernel_driver: clean::text(device.driver_name()),
        driver_version: clean::text(device.driver_version.as_ref())
            .filter(|_| !device.is_passed_through()),
        power_limits: power_limits(device),
        memory_repair: device.file(BAD_PAGES_FILE).and_then(bad_pages),
        attachment: Some(attachment::build(sysfs, address, device)),
        pcie_max_gen: link.map(|(generation, _)| generation),
        pcie_max_width: link.map(|(_, width)| width),
        ..GpuFacts::default()
    }
}

fn state(device: &PciDevice, stuck: bool) -> (GpuState, Option<String>) {
    // Only a driver creates DRM nodes. They prove that one is bound, even if the `driver` link
    // cannot be read.
    let has_drm_nodes = device.entries("drm").next().is_some();
    match device.driver_name() {
        _ if device.file(SURVIVABILITY_FILE).is_some() => (
            GpuState::Unresponsive,
            Some("it is in survivability mode, and its firmware must be flashed".to_owned()),
        ),
        None if !has_drm_nodes => {
            (GpuState::NoDriver, Some("no kernel driver is bound to it".to_owned()))
        }
        Some(driver) if device.is_passed_through() => {
            (GpuState::Passthrough, clean::text(Some(format!("it is bound to {driver}"))))
        }
        _ if device.is_asleep() => (
            GpuState::Suspended,
            Some("it sleeps to save power, and reading it would wake it".to_owned()),
        ),
        _ if stuck => {
            (GpuState::Unresponsive, Some("its driver does not answer for its sensors".to_owned()))
        }
        _ => (GpuState::Ok, None),
    }
}

fn memory(device: &PciDevice) -> Option<u64> {
    let xe = || {
        let hex = device.file("tile0/physical_vram_size_bytes")?.strip_prefix("0x")?;
        u64::from_str_radix(hex, 16).ok()
    };
    let bytes = device.number("mem_info_vram_total").or_else(|| device.number("lmem_total_bytes"));
    bytes.or_else(xe).filter(|&bytes| bytes > 0)
}

fn power_limits(device: &PciDevice) -> Option<PowerLimits> {
    let milliwatts =
        |file| (device.number::<u64>(file)? / 1000).try_into().ok().filter(|&mw| mw > 0);
    let limits = if device.vendor() == Some(INTEL) {
        // xe's `power1_cap` is the limit for bursts. Channel 1 is the card, and 2 the GPU alone.
        let channel = |max, rated| PowerLimits {
            enforced_mw: milliwatts(max),
            default_mw: milliwatts(rated),
            ..PowerLimits::default()
        };
        let (card, gpu) =
            (channel("power1_max", "power1_rated_max"), channel("power2_max", "power2_rated_max"));
        if card.enforced_mw.is_none() && gpu.enforced_mw.is_some() { gpu } else { card }
    } else {
        PowerLimits {
            enforced_mw: milliwatts("power1_cap"),
            default_mw: milliwatts("power1_cap_default"),
            min_mw: milliwatts("power1_cap_min"),
            max_mw: milliwatts("power1_cap_max"),
        }
    };
    (limits != PowerLimits::default()).then_some(limits)
}

/// Reads lines such as `0x00001234 : 0x00001000 : R`. The flag says that the page is retired (R),
/// waits for that (P), or could not be retired (F).
fn bad_pages(text: &str) -> Option<MemoryRepair> {
    let flag = |line: &str| match Vec::from_iter(line.split(':').map(str::trim))[..] {
        [page, _size, flag @ ("R" | "P" | "F")] if page.starts_with("0x") => flag.chars().next(),
        _ => None,
    };
    let flags: Vec<_> = text.lines().filter_map(flag).collect();
    (text.is_empty() || !flags.is_empty()).then(|| MemoryRepair {
        retired_pages: flags.len().try_into().ok(),
        retirement_pending: Some(flags.contains(&'P')),
        remap_failed: Some(flags.contains(&'F')),
        ..MemoryRepair::default()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_bad_page_counts_and_noise_does_not(flags in "[RPF]{1,9}", noise in "[^x]{1,30}") {
            let lines: String = flags.chars().map(|flag| format!("0x0000a000 : 0x00001000 : {flag}\n")).collect();
            let repair = bad_pages(&(lines + &noise)).unwrap();
            prop_assert_eq!(repair.retired_pages, Some(flags.len() as u32));
            prop_assert_eq!(repair.retirement_pending, Some(flags.contains('P')));
            prop_assert_eq!(repair.remap_failed, Some(flags.contains('F')));
            prop_assert_eq!(bad_pages(&noise), None);
        }
    }
}
