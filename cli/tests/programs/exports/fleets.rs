//! What there is to export.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use gpuinv_drivers::{Machine, PciDevice};

use crate::support::{Running, Site};

/// It means something in each of the formats.
pub(super) const ODD_MODEL: &str = r#"(X) {{ 6 * 7 }} "a\b" File=/x,y:2 #é"#;

/// Every kind of server in the demonstration, beside the GPU-less node `here`.
pub(super) fn demo() -> Site {
    let mut site = Site::new();
    let arguments = ["up", "--name", "here", "--listen", "127.0.0.1:0", "--demo", "12"];
    let mut up = Running::start(site.command("gpuinv").args(arguments));
    up.word_after("listens on ");
    site.server = Some(up);
    site
}

/// The node `gpu1`: two sockets of 4 cores, each with one H100, whose minors are out of order.
pub(super) fn two_sockets() -> Machine {
    let machine = Machine::new();
    // The kernel deals CPUs to the sockets in turn, and each core has two threads.
    for cpu in 0..16 {
        let folder = format!("sys/devices/system/cpu/cpu{cpu}/topology");
        machine.write(&format!("{folder}/physical_package_id"), (cpu % 2).to_string());
        machine.write(&format!("{folder}/core_id"), (cpu % 8 / 2).to_string());
    }
    let places = [("0000:3b:00.0", "0,2,8,10"), ("0000:af:00.0", "1,3,5,7,9,11,13,15")];
    for (card, (address, cpus)) in (0..).zip(places) {
        machine.add_nvidia_card(PciDevice::nvidia(address).file("local_cpulist", cpus), card);
        machine.set(&format!("/nvml/gpus/{card}/minor"), 1 - card);
    }
    machine
}

pub(super) fn joined(machine: &Machine) -> (Site, Running) {
    let site = Site::with_server(None);
    let agent = site.start_agent(machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| gpus.len() == 2 && gpus[1]["temp"] == 35);
    (site, agent)
}

pub(super) fn lose_second_gpu(site: &Site, machine: &Machine) {
    machine.unplug("0000:af:00.0");
    for list in ["/nvml/gpus", "/opencl/libnvidia-opencl.so.1/platforms/0/devices"] {
        machine.set(list, vec![machine.get(&format!("{list}/0"))]);
    }
    site.rows_when(&["gpus"], |gpus| gpus[0]["state"] == "ok" && gpus[1]["state"] == "missing");
}

pub(super) fn write_script(path: &Path, body: &str) {
    // If this process opened the file, a child of another test could keep it busy.
    let mut write = Command::new("sh");
    write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]).arg(path).arg(body);
    assert!(write.status().unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}
