//! Which devices count as a GPU, as part of one, or as neither.

use std::fs;

use gpuinv_drivers::{Machine, PciDevice, nvidia_uuid};
use serde_json::json;

use crate::support::*;

#[test]
fn consoles_emulated_displays_audio_and_bridges_are_no_gpus() {
    let machine = Machine::new();
    let devices = [
        ("1a03:2000", 0x0300),
        ("102b:0536", 0x0300),
        ("1af4:1050", 0x0300),
        ("1234:1111", 0x0300),
        ("10de:2330", 0x0302),
        ("10de:22a3", 0x0680),
        ("10de:22ba", 0x0403),
        ("10de:22b1", 0x0604),
        ("1002:74a1", 0x1200),
        ("8086:56c0", 0x0380),
        ("8086:7d1d", 0x1200),
        ("1002:515e", 0x0300),
    ];
    for (bus, (ids, class)) in devices.into_iter().enumerate() {
        machine.plug(PciDevice::new(&format!("0000:{bus:02x}:00.0"), ids, class));
    }
    let found = scan(&machine);
    assert_eq!(found.each("pci_id"), json!(["10de:2330", "1002:74a1", "8086:56c0"]));
    assert_eq!(found.each("vendor"), json!(["nvidia", "amd", "intel"]));
    assert_eq!(found.each("state"), json!(vec!["no_driver"; 3]));
    assert_eq!(found.0["node"]["nvswitches"], json!(["0000:05:00.0"]));
}

#[test]
fn with_neither_library_the_model_comes_from_the_pci_id_list() {
    let machine = Machine::new();
    machine.plug(PciDevice::nvidia("0000:01:00.0"));
    let found = scan(&machine);
    assert_contains(found.only_gpu()["model"].as_str().unwrap(), "H100");
    assert_has(found.only_gpu(), json!({"state": "ok", "sources": ["sysfs"], "uuid": null}));
    assert_eq!([found.source("nvml").0, found.source("opencl").0], ["absent"; 2]);
}

#[test]
fn virtual_functions_count_only_in_a_guest_and_passthrough_is_not_broken() {
    let host = nvidia_machine(1);
    for function in ["0000:10:00.4", "0000:10:00.5"] {
        host.plug(PciDevice::nvidia(function).symlink("physfn", "../0000:10:00.0"));
    }
    host.plug(PciDevice::nvidia("0000:20:00.0").driver("vfio-pci"));
    let found = scan(&host);
    assert_eq!(found.each("pci"), json!(["0000:10:00.0", "0000:20:00.0"]));
    assert_eq!(found.each("state"), json!(["ok", "passthrough"]));

    let guest = Machine::new();
    guest.plug(PciDevice::nvidia("0000:10:00.4"));
    assert_eq!(scan(&guest).each("pci"), json!(["0000:10:00.4"]));
}

#[test]
fn amd_partitions_are_one_gpu() {
    let machine = Machine::new();
    machine.plug(instinct("0000:85:00.0").file("current_compute_partition", "CPX"));
    for function in 0..8 {
        add_kfd_node(&machine, 1 + function, 0x8500 + function, 0xabcd, &[]);
    }
    let devices = (0..8).map(|function| rocm_device(0x85, function));
    machine.install_opencl_driver("libamdocl64.so", "ROCm", devices.collect());
    let found = scan(&machine);
    assert_has(
        found.only_gpu(),
        json!({"uuid": "GPU-000000000000abcd", "sm_count": 304, "partition_profiles": vec!["CPX"; 8]}),
    );
    assert_eq!(found.views("index"), json!([[0, 1, 2, 3, 4, 5, 6, 7]]));
}

#[test]
fn mig_devices_of_one_instance_share_its_memory() {
    let machine = nvidia_machine(1);
    let mig = |profile, gpu_instance, compute_instance, mebibytes: u64| {
        json!({
            "name": format!("NVIDIA H200 MIG {profile}"), "sm_count": 16, "memory": mebibytes << 20,
            "gpu_instance": gpu_instance, "compute_instance": compute_instance,
        })
    };
    let devices = json!([
        mig("1c.3g.71gb", 2, 0, 71424),
        mig("2c.3g.71gb", 2, 1, 71424),
        null,
        mig("2g.35gb", 3, 0, 33280)
    ]);
    machine.set("/nvml/gpus/0/mig", true);
    machine.set("/nvml/gpus/0/mig_devices", devices);
    machine.unset("/nvml/gpus/0/util");
    machine.set(&format!("{NVIDIA_DEVICES}/0/uuid"), vec![7; 16]);
    assert_has(
        scan(&machine).only_gpu(),
        json!({
            "mig": true, "partition_profiles": ["1c.3g.71gb", "2c.3g.71gb", "2g.35gb"],
            "partition_memory": 104_704_u64 << 20, "util": null, "temp": 35,
            "uuid": nvidia_uuid(0), "sources": ["sysfs", "nvml", "opencl"],
        }),
    );
}

#[test]
fn one_card_under_two_platforms_or_one_driver_twice_is_one_gpu() {
    let machine = Machine::new();
    machine.plug(radeon("0000:c1:00.0").file("mem_info_vram_total", 24_u64 << 30));
    let rusticl = opencl_gpu(0x1002, json!({"khr_address": [0, 0xc1, 0, 0], "memory": 1 << 30}));
    machine.install_opencl_driver("libRusticlOpenCL.so.1", "rusticl", json!([rusticl]));
    machine.install_opencl_driver("libamdocl64.so", "ROCm", json!([rocm_device(0xc1, 0)]));
    fs::write(machine.path("vendors/same-name.icd"), "libamdocl64.so\n").unwrap();
    fs::write(machine.path("vendors/same-file.icd"), "/opt/rocm/lib/libamdocl64.so\n").unwrap();
    let found = scan(&machine);
    assert_eq!(found.views("platform"), json!([["rusticl", "ROCm"]]));
    assert_eq!(found.only_gpu()["memory"], 24_u64 << 30);
}

#[test]
fn pocl_is_listed_on_the_node_and_is_no_gpu() {
    let machine = Machine::new();
    if !machine.install_pocl() {
        return;
    }
    machine.plug(radeon("0000:03:00.0"));
    let found = scan(&machine);
    assert_eq!(found.source("opencl").0, "ok");
    assert_eq!(found.each("sources"), json!([["sysfs"]]));
    assert_eq!(found.other_opencl("platform"), json!(["Portable Computing Language"]));
    assert_eq!(found.other_opencl("type"), json!(["cpu"]));
}

#[test]
fn without_sysfs_the_libraries_alone_know_the_gpus() {
    let machine = nvidia_machine(2);
    fs::remove_dir_all(machine.sysroot().join("sys")).unwrap();
    let found = scan(&machine);
    assert_eq!(found.source("sysfs").0, "absent");
    assert_eq!(found.each("pci"), json!(["0000:10:00.0", "0000:11:00.0"]));
    assert_eq!(found.each("sources"), json!(vec![["nvml", "opencl"]; 2]));

    machine.set("/nvml/faults/nvmlInit_v2", DRIVER_NOT_LOADED);
    let found = scan(&machine);
    assert_eq!(found.each("uuid"), json!([0, 1].map(nvidia_uuid)));
    assert_eq!(found.each("sources"), json!(vec![["opencl"]; 2]));
}

#[test]
fn a_gpu_need_not_be_a_pci_device() {
    let jetson = Machine::new();
    jetson.install_nvml();
    jetson.push("/nvml/gpus", json!({"name": "Orin", "uuid": nvidia_uuid(5), "temp": 44}));
    assert_has(
        scan(&jetson).only_gpu(),
        json!({"pci": null, "model": "Orin", "state": "ok", "sources": ["nvml"], "temp": 44}),
    );

    let phone = Machine::new();
    let mali = opencl_gpu(0x13b5, json!({"name": "Mali-G610", "khr_address": [0, 0, 0, 0]}));
    phone.install_opencl_driver("libmali.so", "ARM", json!([mali]));
    assert_has(
        scan(&phone).only_gpu(),
        json!({"pci": null, "model": "Mali-G610", "sources": ["opencl"]}),
    );
}

#[test]
fn odd_and_absent_files_are_unknown() {
    let machine = Machine::new();
    let gpu = radeon("0000:03:00.0")
        .file("numa_node", -1)
        .file("local_cpulist", "")
        .file("unique_id", "?");
    machine.plug(gpu.file("mem_info_vram_total/is-a-folder", 1).file("gpu_busy_percent", "busy"));
    assert_has(
        scan(&machine).only_gpu(),
        json!({
            "state": "ok", "kernel_driver": "amdgpu", "numa": null, "cpus": null, "uuid": null,
            "memory": null, "util": null, "pcie_max_gen": null,
        }),
    );
}

#[test]
fn a_drm_node_shows_that_there_is_a_driver() {
    let machine = Machine::new();
    machine
        .plug(PciDevice::new("0000:03:00.0", "1002:744c", 0x0300).file("drm/card0/dev", "226:0"));
    assert_has(scan(&machine).only_gpu(), json!({"state": "ok", "kernel_driver": null}));
}

#[test]
fn uevent_stands_in_for_absent_id_files() {
    let machine = Machine::new();
    let uevent = "DRIVER=xe\nPCI_CLASS=30000\nPCI_ID=8086:E20B";
    machine.write("sys/bus/pci/devices/0000:09:00.0/uevent", uevent);
    assert_has(scan(&machine).only_gpu(), json!({"pci_id": "8086:e20b", "kernel_driver": "xe"}));
}
