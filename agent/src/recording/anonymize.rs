//! Removes the names of machines, cards and people from a recording, so that it can be shared.
//!
//! The result correlates in the same way as the original.

use super::pseudonyms::Pseudonyms;
use crate::{
    correlate::{pod, slurm_job},
    observations::{NvmlGpu, Observations, PciDevice, ProcessOwner, Sysfs},
};

/// Paths in these folders are the same on every machine, so they are kept.
const SYSTEM_FOLDERS: [&str; 6] = ["/dev/", "/etc/", "/lib/", "/proc/", "/sys/", "/usr/"];

pub(crate) fn anonymize(seen: &mut Observations) {
    let names = &mut Pseudonyms::default();
    seen.hostname = names.name("node", &seen.hostname);
    sysfs(&mut seen.sysfs.found, names);
    for gpu in &mut seen.nvml.found.gpus {
        nvml_gpu(gpu, names);
    }
    for device in seen.opencl.found.iter_mut().flat_map(|platform| &mut platform.devices) {
        device.uuid = device.uuid.map(|uuid| names.uuid_bytes(uuid));
    }
    for process in seen.samples.owners.values_mut() {
        owner(process, names);
    }
    let ports = std::mem::take(&mut seen.samples.ports).into_iter();
    seen.samples.ports =
        ports.map(|(port, readings)| (network_name(&port, names), readings)).collect();
    let Observations { sysfs, nvml, opencl, kmsg, .. } = seen;
    for reason in [&mut sysfs.reason, &mut nvml.reason, &mut opencl.reason, &mut kmsg.reason] {
        replace(reason, without_private_folders);
    }
}

fn replace(text: &mut Option<String>, with: impl FnOnce(&str) -> String) {
    *text = text.as_deref().map(with);
}

fn sysfs(sysfs: &mut Sysfs, names: &mut Pseudonyms) {
    replace(&mut sysfs.host.boot_id, |id| names.uuid(id));
    replace(&mut sysfs.host.machine_id, |id| names.machine_id(id));
    replace(&mut sysfs.host.chassis_serial, |serial| names.serial(serial));
    for device in sysfs.devices.values_mut() {
        pci_device(device, names);
    }
    for port in &mut sysfs.ports {
        port.device = network_name(&port.device, names);
        replace(&mut port.interface, |name| network_name(name, names));
    }
    for id in sysfs.kfd.iter_mut().filter_map(|node| node.properties.get_mut("unique_id")) {
        *id = names.amd_id(*id);
    }
}

fn pci_device(device: &mut PciDevice, names: &mut Pseudonyms) {
    if let Some(serial) = device.files.get_mut("serial_number") {
        *serial = names.serial(serial);
    }
    if let Some(id) = device.files.get_mut("unique_id") {
        *id = names.amd_id_text(id);
    }
    for child in &mut device.children {
        *child = network_name(child, names);
    }
}

/// udev can name a network card after its MAC address or GUID, as `enx0c42a1b2c3d4`. `path` has
/// such a name as one of its parts, as `net/NAME` or `NAME/1`.
fn network_name(path: &str, names: &mut Pseudonyms) -> String {
    let is_address = |digits: &str| digits.len() >= 12 && u128::from_str_radix(digits, 16).is_ok();
    let part = |part: &str| match part.rsplit_once('x') {
        Some((kind, digits)) if is_address(digits) => names.name(kind, digits),
        _ => part.to_owned(),
    };
    path.split('/').map(part).collect::<Vec<_>>().join("/")
}

fn nvml_gpu(gpu: &mut NvmlGpu, names: &mut Pseudonyms) {
    replace(&mut gpu.uuid, |uuid| names.uuid(uuid));
    replace(&mut gpu.serial, |serial| names.serial(serial));
    gpu.fabric = gpu.fabric.map(|(cluster, clique)| (names.uuid_bytes(cluster), clique));
    for mig in &mut gpu.mig_devices {
        replace(&mut mig.uuid, |uuid| names.uuid(uuid));
    }
}

/// A cgroup path can contain any name, so it is replaced by one that holds only a job and a pod.
fn owner(owner: &mut ProcessOwner, names: &mut Pseudonyms) {
    replace(&mut owner.name, |name| names.name("process", name));
    replace(&mut owner.user, |user| names.name("user", user));
    owner.slurm_job_id = owner.slurm_job_id.map(|id| names.job_id(&id.to_string()));
    replace(&mut owner.cgroup, |cgroup| {
        let job = slurm_job(cgroup).map(|job| format!("slurm/job_{}/", names.job_id(job)));
        let pod = pod(cgroup).map(|uid| format!("kubepods/pod{}/", names.uuid(&uid)));
        format!("0::/{}{}", job.unwrap_or_default(), pod.unwrap_or_default())
    });
}

/// Shortens the paths in a message. A sysroot or a driver may be in a user's home folder.
fn without_private_folders(reason: &str) -> String {
    let word = |word: &str| match word.rsplit_once('/') {
        Some((folder, file))
            if folder.contains('/')
                && !SYSTEM_FOLDERS.iter().any(|root| word.starts_with(root)) =>
        {
            format!(".../{file}")
        }
        _ => word.to_owned(),
    };
    reason.split(' ').map(word).collect::<Vec<_>>().join(" ")
}
