//! The sysfs source: which GPUs exist, where they are attached, and the host's facts.

mod host;
mod kfd;
mod pci;
mod pci_list;
mod sensors;

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Instant,
};

use gpuinv_model::PciAddress;
pub(crate) use host::{boot_id, hardware_id};
pub(crate) use sensors::{Sensors, SensorsByGpu};

use super::small_files::{link_name, list, read, try_list};
use crate::observations::{Outcome, Status, Sysfs};

fn devices_folder(root: &Path) -> PathBuf {
    root.join("sys/bus/pci/devices")
}

fn is_asleep(device: &Path) -> bool {
    read(device.join("power/runtime_status")).as_deref() == Some("suspended")
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// Only the files that no GPU driver serves. A hung driver cannot block them.
    Bus,
    Drivers,
}

/// Reads everything, and returns it with the matching fingerprint. `root` replaces `/`.
pub(crate) fn observe(root: &Path) -> (Outcome<Sysfs>, Fingerprint) {
    observe_to(Depth::Drivers, root)
}

/// Reads only what is available while a GPU driver hangs.
pub(crate) fn observe_bus(root: &Path) -> Sysfs {
    observe_to(Depth::Bus, root).0.found
}

fn observe_to(depth: Depth, root: &Path) -> (Outcome<Sysfs>, Fingerprint) {
    let start = Instant::now();
    let folder = devices_folder(root);
    let mut fingerprint =
        Fingerprint { kfd_nodes: list(kfd::nodes_folder(root)), ..Fingerprint::default() };
    let kfd = if depth == Depth::Drivers { kfd::nodes(root) } else { Vec::new() };
    let mut found = Sysfs { kfd, host: host::observe(root), ..Sysfs::default() };
    let outcome = match try_list(&folder) {
        Ok(names) => {
            pci::observe(root, depth, &names, &mut found);
            fingerprint.devices = names;
            fingerprint.gpus = found
                .gpus()
                .map(|(&address, gpu)| (address, (gpu.driver.clone(), gpu.is_asleep())))
                .collect();
            Outcome::ok(found)
        }
        Err(error) => {
            let absent = error.kind() == ErrorKind::NotFound;
            let status = if absent { Status::Absent } else { Status::Failed };
            let reason = format!("cannot list {}: {error}", folder.display());
            Outcome { found, ..Outcome::without_answer(status, reason) }
        }
    };
    (outcome.timed_from(start), fingerprint)
}

/// The part of sysfs that is cheap enough to read at every tick. A change triggers a full read.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Fingerprint {
    devices: Vec<String>,
    kfd_nodes: Vec<String>,
    /// Each GPU's driver, and whether it sleeps.
    gpus: BTreeMap<PciAddress, (Option<String>, bool)>,
}

pub(crate) fn fingerprint(root: &Path, sysfs: &Sysfs) -> Fingerprint {
    let folder = devices_folder(root);
    let gpu = |(&address, _): (&PciAddress, _)| {
        let device = folder.join(address.to_string());
        (address, (link_name(device.join("driver")), is_asleep(&device)))
    };
    Fingerprint {
        devices: list(&folder),
        kfd_nodes: list(kfd::nodes_folder(root)),
        gpus: sysfs.gpus().map(gpu).collect(),
    }
}
