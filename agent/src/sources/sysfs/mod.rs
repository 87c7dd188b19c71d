//! The sysfs source: which GPUs exist, where they are attached, and the host's facts.

mod counters;
mod host;
mod kfd;
mod pci;
mod pci_list;
mod port_reader;
mod ports;
mod sensors;

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Instant,
};

use gpuinv_model::PciAddress;
pub(crate) use host::{boot_id, hardware_id};
pub(crate) use port_reader::PortReader;
pub(crate) use sensors::{Sensors, SensorsByGpu};

use super::small_files::{link_name, list, read, try_list};
use crate::observations::{INTEL, Outcome, PciDevice, SURVIVABILITY_FILE, Status, Sysfs};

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
    let mut fingerprint = Fingerprint {
        kfd_nodes: list(kfd::nodes_folder(root)),
        rdma_devices: list(ports::class_folder(root)),
        ..Fingerprint::default()
    };
    let kfd = if depth == Depth::Drivers { kfd::nodes(root) } else { Vec::new() };
    let mut found = Sysfs { kfd, ..Sysfs::default() };
    found.host = host::observe(root, &mut found.unreadable);
    let outcome = match try_list(&folder) {
        Ok(names) => {
            pci::observe(root, depth, &names, &mut found);
            found.ports = ports::find(root, &found);
            fingerprint.devices = names;
            fingerprint.gpus = found
                .gpus()
                .map(|(&address, gpu)| {
                    (
                        address,
                        (
                            gpu.driver.clone(),
                            gpu.is_asleep(),
                            gpu.file(SURVIVABILITY_FILE).is_some(),
                        ),
                    )
                })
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

/// The part of sysfs that is cheap enough to read often. A change triggers a full read.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Fingerprint {
    devices: Vec<String>,
    kfd_nodes: Vec<String>,
    rdma_devices: Vec<String>,
    /// Each GPU's driver, whether it sleeps, and whether it is in survivability mode.
    gpus: BTreeMap<PciAddress, (Option<String>, bool, bool)>,
}

pub(crate) fn fingerprint(root: &Path, sysfs: &Sysfs) -> Fingerprint {
    let folder = devices_folder(root);
    let gpu = |(&address, gpu): (&PciAddress, &PciDevice)| {
        let device = folder.join(address.to_string());
        let is_surviving = gpu.vendor() == Some(INTEL) && device.join(SURVIVABILITY_FILE).exists();
        (address, (link_name(device.join("driver")), is_asleep(&device), is_surviving))
    };
    Fingerprint {
        devices: list(&folder),
        kfd_nodes: list(kfd::nodes_folder(root)),
        rdma_devices: list(ports::class_folder(root)),
        gpus: sysfs.gpus().map(gpu).collect(),
    }
}
