//! PCI devices in a fake machine's sysfs.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use super::Machine;

/// A device that is yet to be plugged in.
pub struct PciDevice {
    path: String,
    files: Vec<(String, String)>,
    links: Vec<(String, String)>,
}

impl PciDevice {
    /// `place` is an address, or a path down to one such as `pci0000:00/0000:00:01.0/0000:01:00.0`.
    /// `ids` is as `10de:2330`, and `class` as `0x0302`.
    pub fn new(place: &str, ids: &str, class: u16) -> Self {
        let path = match place.contains('/') {
            true => place.to_owned(),
            false => format!("pci{}/{place}", place.rsplit_once(':').unwrap().0),
        };
        let (vendor, device) = ids.split_once(':').unwrap();
        Self { path, files: Vec::new(), links: Vec::new() }
            .file("vendor", format!("0x{vendor}"))
            .file("device", format!("0x{device}"))
            .file("class", format!("0x{class:04x}00"))
    }

    pub(super) fn address(&self) -> &str {
        self.path.rsplit('/').next().unwrap()
    }

    /// A file, which may be in a subfolder. The last content given for a name holds.
    pub fn file(mut self, name: &str, content: impl ToString) -> Self {
        self.files.push((name.to_owned(), content.to_string()));
        self
    }

    pub fn symlink(mut self, name: &str, target: &str) -> Self {
        self.links.retain(|(known, _)| known != name);
        self.links.push((name.to_owned(), target.to_owned()));
        self
    }

    /// Binds a driver. The symlink has no target, as in a copy of sysfs.
    pub fn driver(self, name: &str) -> Self {
        self.symlink("driver", &format!("../../../bus/pci/drivers/{name}"))
    }

    /// A PCIe link that runs at its highest speed, which is as `16.0 GT/s PCIe`, and width.
    pub fn pcie_link(self, speed: &str, width: u32) -> Self {
        self.file("max_link_speed", speed)
            .file("max_link_width", width)
            .file("current_link_speed", speed)
            .file("current_link_width", width)
    }
}

impl Machine {
    /// Adds a device atomically, together with any missing bridges on its path.
    pub fn plug(&self, device: PciDevice) {
        let (above, address) = device.path.rsplit_once('/').unwrap();
        if let Some((_, bridge)) = above.rsplit_once('/')
            && !self.device_folder(bridge).exists()
        {
            self.plug(PciDevice::new(above, "1000:c030", 0x0604));
        }
        let folder = format!("sys/devices/{}", device.path);
        for (name, content) in &device.files {
            self.write(&format!("{folder}/{name}"), format!("{content}\n"));
        }
        for (name, target) in &device.links {
            symlink(target, self.sysroot().join(&folder).join(name)).unwrap();
        }
        symlink(format!("../../../devices/{}", device.path), self.device_folder(address)).unwrap();
    }

    /// Takes a device off the bus, and leaves the scenario as it is.
    pub fn unplug(&self, address: &str) {
        let folder = self.device_folder(address).canonicalize().unwrap();
        fs::remove_file(self.device_folder(address)).unwrap();
        fs::remove_dir_all(folder).unwrap();
    }

    pub fn device_folder(&self, address: &str) -> PathBuf {
        self.sysroot().join("sys/bus/pci/devices").join(address)
    }

    /// Changes a file of a device that is plugged in.
    pub fn write_device_file(&self, address: &str, name: &str, content: impl ToString) {
        self.write(&format!("sys/bus/pci/devices/{address}/{name}"), content.to_string() + "\n");
    }
}
