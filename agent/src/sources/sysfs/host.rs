//! Reads the host's facts: kernel, OS, CPUs, memory and ids.

use std::{collections::BTreeMap, io::ErrorKind, path::Path};

use crate::{
    correlate::clean,
    observations::Host,
    sources::small_files::{entry, list, read, try_read},
};

/// The product's serial is first, since it is the one on the label and in the maker's records.
const SERIAL_FILES: [&str; 3] = [
    "sys/class/dmi/id/product_serial",
    "sys/class/dmi/id/chassis_serial",
    "sys/firmware/devicetree/base/serial-number",
];

pub(super) fn observe(root: &Path, unreadable: &mut Vec<String>) -> Host {
    let file = |path: &str| read(root.join(path));
    let value = |path: &str, key, separator| Some(entry(&file(path)?, key, separator)?.to_owned());
    let kibibytes =
        |text: String| text.trim_end_matches(" kB").parse::<u64>().ok()?.checked_mul(1024);
    Host {
        kernel: file("proc/sys/kernel/osrelease"),
        os: value("etc/os-release", "PRETTY_NAME", '=')
            .or_else(|| value("usr/lib/os-release", "PRETTY_NAME", '='))
            .map(|name| name.trim_matches(['"', '\'']).to_owned()),
        product: file("sys/class/dmi/id/product_name")
            .or_else(|| file("sys/devices/virtual/dmi/id/product_name"))
            .or_else(|| file("sys/firmware/devicetree/base/model")),
        cpu_model: value("proc/cpuinfo", "model name", ':')
            .or_else(|| value("proc/cpuinfo", "cpu", ':')),
        memory_bytes: value("proc/meminfo", "MemTotal", ':').and_then(kibibytes),
        boot_id: boot_id(root),
        machine_id: file("etc/machine-id"),
        chassis_serial: chassis_serial(root, unreadable),
        cpus: cpus(&root.join("sys/devices/system/cpu")),
    }
}

fn chassis_serial(root: &Path, unreadable: &mut Vec<String>) -> Option<String> {
    let reads = SERIAL_FILES.map(|file| try_read(root.join(file)).map_err(|error| error.kind()));
    let serial = reads.iter().flatten().find(|text| clean::chassis_serial(text).is_some());
    if serial.is_none() && reads.contains(&Err(ErrorKind::PermissionDenied)) {
        unreadable.push("chassis serial".to_owned());
    }
    serial.cloned()
}

pub(crate) fn boot_id(root: &Path) -> Option<String> {
    read(root.join("proc/sys/kernel/random/boot_id"))
}

/// An id of the hardware, which a cloned disk image does not copy: the DMI UUID and a permanent MAC
/// address. Empty if neither can be read.
pub(crate) fn hardware_id(root: &Path) -> String {
    let cards = root.join("sys/class/net");
    let permanent_address = |name: &String| {
        let card = cards.join(name);
        let is_permanent =
            card.join("device").exists() && read(card.join("addr_assign_type"))? == "0";
        read(card.join("address")).filter(|_| is_permanent)
    };
    // Only root can read the UUID, and some vendors give all their boards the same one.
    let uuid = read(root.join("sys/class/dmi/id/product_uuid"));
    uuid.into_iter().chain(list(&cards).iter().filter_map(permanent_address).min()).collect()
}

fn cpus(folder: &Path) -> BTreeMap<u32, (i64, i64)> {
    let cpu = |name: &String| {
        let number = name.strip_prefix("cpu")?.parse().ok()?;
        let id = |file| read(folder.join(name).join("topology").join(file))?.parse().ok();
        Some((number, (id("physical_package_id")?, id("core_id")?)))
    };
    list(folder).iter().filter_map(cpu).collect()
}
