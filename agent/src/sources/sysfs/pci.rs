//! PCI devices and their files.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use gpuinv_model::PciAddress;

use super::{Depth, devices_folder, pci_list};
use crate::{
    observations::{BAD_PAGES_FILE, INTEL, PciDevice, Role, SURVIVABILITY_FILE, Sysfs},
    sources::small_files::{link_name, list, read, try_read},
};

/// The files that identify a device. `uevent` repeats the others, and is the fallback for them.
const ID_FILES: &[&str] = &["class", "vendor", "device", "uevent"];
const LOCALITY_FILES: &[&str] = &["numa_node", "local_cpulist"];
const GPU_FILES: &[&str] = &["subsystem_vendor", "subsystem_device", "power/runtime_status"];
const LINK_FILES: &[&str] = &["max_link_speed", "max_link_width"];
/// Reading these would wake a sleeping GPU.
const AWAKE_GPU_FILES: &[&str] = &[
    "serial_number",
    "unique_id",
    "product_name",
    "product_number",
    "vbios_version",
    "mem_info_vram_total",
    "tile0/physical_vram_size_bytes",
    "current_compute_partition",
    BAD_PAGES_FILE,
];
const POWER_CAP_FILES: &[&str] = &[
    "power1_cap",
    "power1_cap_default",
    "power1_cap_min",
    "power1_cap_max",
    "power1_max",
    "power1_rated_max",
    "power2_max",
    "power2_rated_max",
];

pub(super) fn observe(root: &Path, depth: Depth, names: &[String], sysfs: &mut Sysfs) {
    let mut reader = Reader { root, depth, unreadable: &mut sysfs.unreadable };
    let mut all: BTreeMap<PciAddress, PciDevice> =
        names.iter().filter_map(|name| Some((name.parse().ok()?, reader.identify(name)))).collect();

    let wanted = all.extract_if(.., |_, device| device.role() != Role::Other);
    let mut devices: BTreeMap<_, _> = wanted.collect();
    let mut bridges = BTreeMap::new();
    for (address, device) in &mut devices {
        let name = address.to_string();
        reader.describe(&name, device);
        if device.role() != Role::Gpu {
            continue;
        }
        for address in device.path.iter().filter_map(|bridge| bridge.parse().ok()) {
            let Some(mut bridge) = all.remove(&address) else { continue };
            if !device.is_asleep() && depth == Depth::Drivers {
                reader.read_files(&address.to_string(), "", LINK_FILES, &mut bridge);
            }
            bridges.insert(address, bridge);
        }
    }
    pci_list::name_gpus(devices.values_mut());
    sysfs.devices = devices.into_iter().chain(bridges).collect();
    sysfs.unreadable.sort();
    sysfs.unreadable.dedup();
}

struct Reader<'a> {
    root: &'a Path,
    depth: Depth,
    unreadable: &'a mut Vec<String>,
}

impl Reader<'_> {
    fn identify(&mut self, name: &str) -> PciDevice {
        let mut device = PciDevice::default();
        self.read_files(name, "", ID_FILES, &mut device);
        device
    }

    fn describe(&mut self, name: &str, device: &mut PciDevice) {
        let folder = devices_folder(self.root).join(name);
        device.path = path_above(&folder);
        device.driver = link_name(folder.join("driver"));
        let physfn = folder.join("physfn");
        device.physfn = link_name(&physfn).or_else(|| physfn.exists().then(String::new));
        for kind in ["drm", "infiniband", "net"] {
            let children = list(folder.join(kind));
            device.children.extend(children.iter().map(|child| format!("{kind}/{child}")));
        }
        self.read_files(name, "", LOCALITY_FILES, device);
        if device.role() != Role::Gpu {
            return;
        }
        self.read_files(name, "", GPU_FILES, device);
        if device.vendor() == Some(INTEL) && folder.join(SURVIVABILITY_FILE).exists() {
            device.files.insert(SURVIVABILITY_FILE.to_owned(), String::new());
        }
        device.driver_version = device
            .driver_name()
            .and_then(|driver| read(self.root.join("sys/module").join(driver).join("version")));
        if device.is_asleep() || self.depth == Depth::Bus {
            return;
        }
        self.read_files(name, "", LINK_FILES, device);
        self.read_files(name, "", AWAKE_GPU_FILES, device);
        for hwmon in list(folder.join("hwmon")) {
            self.read_files(name, &format!("hwmon/{hwmon}"), POWER_CAP_FILES, device);
        }
        for card in list(folder.join("drm")) {
            self.read_files(name, &format!("drm/{card}"), &["lmem_total_bytes"], device);
        }
    }

    fn read_files(&mut self, name: &str, subfolder: &str, files: &[&str], device: &mut PciDevice) {
        let folder = devices_folder(self.root).join(name).join(subfolder);
        for &file in files {
            match try_read(folder.join(file)) {
                Ok(text) => drop(device.files.insert(file.to_owned(), text)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.unreadable.push(format!("sysfs {file}"));
                }
                Err(_) => {}
            }
        }
    }
}

/// The host bridge and bridges in a link such as `../../devices/pci0000:00/0000:00:01.0/0000:01:00.0`.
fn path_above(device: &Path) -> Vec<String> {
    let target = fs::read_link(device).unwrap_or_default();
    let parts = target.parent().into_iter().flatten().filter_map(|part| part.to_str());
    let is_host_bridge = |part: &str| part.starts_with("pci") && part.contains(':');
    parts
        .filter(|part| {
            is_host_bridge(part) || part.contains('.') && part.parse::<PciAddress>().is_ok()
        })
        .map(str::to_owned)
        .collect()
}
