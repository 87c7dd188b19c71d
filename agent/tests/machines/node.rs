//! The node's own facts, and running without privilege.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use gpuinv_drivers::Machine;
use serde_json::json;

use crate::support::*;

#[test]
fn the_node_is_described_from_the_sysroot() {
    let machine = Machine::new();
    machine.write("etc/os-release", "NAME=Plain\nPRETTY_NAME=\"Plain Linux 4 (elm)\"\n");
    machine.write("etc/machine-id", "00112233445566778899aabbccddeeff\n");
    machine.write("sys/class/dmi/id/product_name", "Rack 9000\n");
    machine.write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 1\nmodel name\t: Quick 64\n");
    machine.write("proc/meminfo", "MemTotal:        2048 kB\n");
    assert_has(
        &scan(&machine).0["node"],
        json!({
            "kernel": "6.8.0-test", "os": "Plain Linux 4 (elm)", "product": "Rack 9000", "cpu": "Quick 64",
            "host_memory": 2 << 20, "boot_id": "5d0c7a4e-93b1-4f62-8a07-c1e2f3a4b5c6", "gpu_count": 0,
            "machine_id": "00112233445566778899aabbccddeeff", "agent": env!("CARGO_PKG_VERSION"),
        }),
    );
}

#[test]
fn an_empty_machine_id_and_no_dmi_are_unknown() {
    let machine = Machine::new();
    machine.write("etc/machine-id", "");
    assert_has(&scan(&machine).0["node"], json!({"machine_id": null, "product": null}));
}

#[test]
fn without_root_it_works_and_says_what_it_cannot_read() {
    let machine = Machine::new();
    machine
        .plug(instinct("0000:05:00.0").file("serial_number", "69225").file("gpu_busy_percent", 3));
    let serial = machine.device_folder("0000:05:00.0").join("serial_number");
    for file in [serial, machine.sysroot().join("dev/kmsg")] {
        fs::set_permissions(file, Permissions::from_mode(0o000)).unwrap();
    }
    let found = scan_without_root(&machine);
    assert_has(found.only_gpu(), json!({"state": "ok", "serial": null, "util": 3}));
    assert_eq!(found.0["node"]["unreadable"], json!(["sysfs serial_number", "kernel log"]));
    assert_eq!(found.0["node"]["failing_sources"], json!([]));
    assert_contains(found.source("kmsg").1, "CAP_SYSLOG");
}

#[test]
fn the_chassis_serial_is_the_first_real_one_and_is_named_if_only_root_can_read_it() {
    let machine = Machine::new();
    machine.write("sys/class/dmi/id/product_serial", "System Serial Number\n");
    assert_has(&scan(&machine).0["node"], json!({"chassis_serial": null, "unreadable": []}));
    machine.write("sys/class/dmi/id/chassis_serial", "7XK2Q93\n");
    assert_eq!(scan(&machine).0["node"]["chassis_serial"], "7XK2Q93");
    let file = machine.sysroot().join("sys/class/dmi/id/chassis_serial");
    fs::set_permissions(file, Permissions::from_mode(0o000)).unwrap();
    let node = &scan_without_root(&machine).0["node"];
    assert_eq!(
        (&node["chassis_serial"], &node["unreadable"][0]),
        (&json!(null), &json!("chassis serial"))
    );
}

#[test]
fn what_nvml_refuses_for_lack_of_privilege_is_named() {
    let machine = nvidia_machine(2);
    machine.set("/nvml/faults/nvmlDeviceGetSerial", NO_PERMISSION);
    assert_eq!(scan(&machine).0["node"]["unreadable"], json!(["nvml serial"]));
    assert_contains(
        &printed(agent(&machine).arg("scan")),
        "Not readable by this user: nvml serial",
    );
}

#[test]
fn a_wrong_sysroot_or_state_folder_gets_one_line_with_the_remedy() {
    let machine = Machine::new();
    let wrong = complaint(agent(&machine).args(["scan", "--sysroot"]).arg(machine.path("none")));
    assert_contains(&wrong, "is not a folder; name the one that holds sys/");

    fs::write(machine.path("state"), "").unwrap();
    let server = Server::start();
    let wrong = complaint(on_node(&machine, "run").args(["--server", &server.address()]));
    assert_contains(&wrong, "name another folder with --state-dir");
}
