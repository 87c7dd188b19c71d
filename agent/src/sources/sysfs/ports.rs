//! Finds the InfiniBand and RoCE ports of physical network cards. It reads no file that asks a
//! card, so it cannot hang.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use gpuinv_model::PciAddress;

use super::devices_folder;
use crate::{
    observations::{RdmaPort, Role, Sysfs},
    sources::small_files::{link_name, list, read},
};

pub(super) fn class_folder(root: &Path) -> PathBuf {
    root.join("sys/class/infiniband")
}

/// The folder that has a folder for each port of an RDMA device.
pub(super) fn ports_folder(root: &Path, card: PciAddress, device: &str) -> PathBuf {
    let own = devices_folder(root).join(format!("{card}/infiniband/{device}/ports"));
    if own.exists() { own } else { class_folder(root).join(device).join("ports") }
}

/// Lists the ports, without their files.
pub(super) fn find(root: &Path, sysfs: &Sysfs) -> Vec<RdmaPort> {
    let mut devices = BTreeMap::new();
    for (&card, found) in sysfs.with_role(Role::NetworkCard) {
        devices.extend(found.entries("infiniband").map(|name| (name.to_owned(), card)));
    }
    for name in list(class_folder(root)) {
        // A software device or a subfunction has no PCI address.
        let link = class_folder(root).join(&name).join("device");
        let is_virtual = link.join("physfn").symlink_metadata().is_ok();
        if let Some(card) =
            link_name(&link).and_then(|card| card.parse().ok()).filter(|_| !is_virtual)
        {
            devices.insert(name, card);
        }
    }
    let mut ports = Vec::new();
    for (device, card) in devices {
        let folder = ports_folder(root, card, &device);
        ports.extend(list(&folder).iter().filter_map(|name| name.parse().ok()).map(|port| {
            RdmaPort {
                interface: interface(root, card, &device, port),
                device: device.clone(),
                port,
                pci: Some(card),
                files: BTreeMap::new(),
            }
        }));
    }
    ports.sort_by(|a, b| (a.pci, &a.device, a.port).cmp(&(b.pci, &b.device, b.port)));
    ports
}

fn interface(root: &Path, card: PciAddress, device: &str, port: u32) -> Option<String> {
    // A bonded device's port belongs to the bond, and not to its card's own interface.
    if device.contains("bond") {
        return read(ports_folder(root, card, device).join(format!("{port}/gid_attrs/ndevs/0")));
    }
    let folder = devices_folder(root).join(format!("{card}/net"));
    let number = |name: &str| read(folder.join(name).join("dev_port"))?.parse::<u32>().ok();
    list(&folder).into_iter().find(|name| Some(number(name).unwrap_or(0)) == port.checked_sub(1))
}
