//! One scan of a machine whose drivers misbehave.

use std::fs;

use gpuinv_drivers::{Machine, PciDevice, nvidia_uuid};
use serde_json::json;

use crate::support::*;

/// The time limit is for the test's hung driver, and long enough for the others on a busy machine.
fn scan_with_hang(machine: &Machine) -> Scan {
    Scan::by(agent(machine).args(["scan", "--probe-timeout", "5s"]))
}

fn with_two_opencl_drivers() -> Machine {
    let machine = nvidia_machine(1);
    machine.plug(radeon("0000:20:00.0"));
    machine.install_opencl_driver("libamdocl64.so", "ROCm", json!([rocm_device(0x20, 0)]));
    machine
}

#[test]
fn an_opencl_driver_that_fails_in_any_way_leaves_the_others_alone() {
    for (function, fault, status, reason) in [
        ("clGetPlatformIDs", json!("crash"), "failed", "libamdocl64.so crashed (SIGSEGV)"),
        ("clGetDeviceInfo", json!("crash"), "failed", "libamdocl64.so crashed (SIGSEGV)"),
        ("clGetPlatformIDs", json!("hang"), "timed_out", "libamdocl64.so gave no answer within 5s"),
        ("clGetPlatformIDs", json!(-6), "failed", "CL_OUT_OF_HOST_MEMORY"),
        ("clGetDeviceIDs", json!(-5), "failed", "CL_OUT_OF_RESOURCES"),
    ] {
        let machine = with_two_opencl_drivers();
        machine.set(&format!("/opencl/libamdocl64.so/faults/{function}"), fault);
        let found = if status == "timed_out" { scan_with_hang(&machine) } else { scan(&machine) };
        assert_eq!(found.source("opencl").0, status);
        assert_contains(found.source("opencl").1, reason);
        assert_eq!(found.views("platform"), json!([["NVIDIA CUDA"], []]));
        assert_eq!(found.each("state"), json!(["ok", "ok"]));
    }
}

#[test]
fn opencl_drivers_are_never_loaded_together() {
    let machine = with_two_opencl_drivers();
    machine.set("/opencl/libamdocl64.so/crashes_beside", "libnvidia-opencl.so.1");
    assert_eq!(scan(&machine).views("platform"), json!([["NVIDIA CUDA"], ["ROCm"]]));
}

#[test]
fn no_loader_no_platform_and_no_device_are_empty_and_not_broken() {
    let machine = Machine::new();
    let assert_empty = |status, reason| {
        let found = scan(&machine);
        assert_eq!(found.source("opencl").0, status);
        assert_contains(found.source("opencl").1, reason);
        assert_eq!([found.each("pci"), found.other_opencl("name")], [json!([]), json!([])]);
    };
    assert_empty("absent", "libOpenCL.so.1 is not installed");
    machine.install_opencl_loader();
    assert_empty("absent", "no OpenCL driver is registered");
    machine.install_opencl_driver("libRusticlOpenCL.so.1", "rusticl", json!([]));
    assert_empty("ok", "");
    machine.set("/opencl/libRusticlOpenCL.so.1/faults/clGetPlatformIDs", -1001);
    assert_empty("absent", "offers no platform");
}

#[test]
fn an_unregistered_nvidia_library_comes_with_the_remedy() {
    let machine = nvidia_machine(1);
    fs::remove_file(machine.path("vendors/libnvidia-opencl.so.1.icd")).unwrap();
    let found = scan(&machine);
    assert_contains(found.source("opencl").1, "libnvidia-opencl.so.1 is installed, but no .icd");
    assert_contains(found.source("opencl").1, machine.path("vendors/nvidia.icd").to_str().unwrap());

    fs::write(machine.path("vendors/nvidia.icd"), "libnvidia-opencl.so.1\n").unwrap();
    assert_eq!(scan(&machine).source("opencl"), ("ok", ""));
}

#[test]
fn inherited_device_masks_hide_nothing_and_listing_makes_no_context() {
    let machine = nvidia_machine(3);
    let masks = [
        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ];
    let found = Scan::by(agent(&machine).arg("scan").envs(masks.map(|mask| (mask, "1"))));
    assert_eq!(found.views("index"), json!([[0], [1], [2]]));
    assert!(noted(&machine, "opencl context").is_empty());
}

#[test]
fn an_older_nvml_lacks_only_the_values_of_its_absent_functions() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/fabric", json!({"cluster": vec![0x11; 16], "clique": 3}));
    machine.remove_nvml_functions(&[
        "nvmlDeviceGetArchitecture",
        "nvmlDeviceGetBoardPartNumber",
        "nvmlDeviceGetCurrentClocksEventReasons",
        "nvmlDeviceGetGpuFabricInfoV",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlEventSetWait_v2",
    ]);
    let found = scan(&machine);
    assert_eq!(found.source("nvml"), ("ok", ""));
    assert_has(
        found.only_gpu(),
        json!({
            "architecture": null, "part_number": null, "uuid": nvidia_uuid(0), "throttle": ["idle"],
            "memory": 81559_u64 << 20, "clique": "11111111-1111-1111-1111-111111111111.3",
        }),
    );
}

#[test]
fn an_nvml_that_fails_in_any_way_removes_no_gpu() {
    for (function, fault, status, reason) in [
        ("nvmlInit_v2", json!(VERSION_MISMATCH), "failed", "driver/library version mismatch"),
        ("nvmlDeviceGetCount_v2", json!(77), "failed", "unknown code 77"),
        ("nvmlDeviceGetSerial", json!("crash"), "failed", "NVML crashed (SIGSEGV)"),
        ("nvmlInit_v2", json!("hang_ignoring_sigterm"), "timed_out", "no answer within 5s"),
    ] {
        let machine = nvidia_machine(8);
        machine.set(&format!("/nvml/faults/{function}"), fault);
        let found = if status == "timed_out" { scan_with_hang(&machine) } else { scan(&machine) };
        assert_eq!(found.source("nvml").0, status);
        assert_contains(found.source("nvml").1, reason);
        assert_eq!(found.each("state"), json!(vec!["unresponsive"; 8]));
        assert_contains(found.0["gpus"][0]["state_reason"].as_str().unwrap(), reason);
    }
}

#[test]
fn the_gpu_that_nvml_cannot_open_or_has_lost_is_unresponsive_and_the_others_are_sampled() {
    for function in ["nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetUtilizationRates"] {
        let machine = nvidia_machine(4);
        machine.set(&format!("/nvml/gpus/2/faults/{function}"), GPU_IS_LOST);
        let found = scan(&machine);
        assert_eq!(found.each("state"), json!(["ok", "ok", "unresponsive", "ok"]));
        assert_eq!(found.each("temp"), json!([35, 35, null, 35]));
        assert_eq!(found.each("uuid"), json!([0, 1, 2, 3].map(nvidia_uuid)));
        assert_contains(found.0["gpus"][2]["state_reason"].as_str().unwrap(), "fallen off the bus");
    }
}

#[test]
fn the_gpu_that_nvml_does_not_count_is_unresponsive() {
    let machine = nvidia_machine(7);
    machine.plug(PciDevice::nvidia("0000:01:00.0"));
    let found = scan(&machine);
    assert_has(&found.0["gpus"][0], json!({"state": "unresponsive", "pci_id": "10de:2330"}));
    assert_eq!(found.each("index"), json!([null, 0, 1, 2, 3, 4, 5, 6]));
}

#[test]
fn no_file_of_a_sleeping_gpus_driver_is_read() {
    let machine = Machine::new();
    machine.plug(radeon("0000:03:00.0").file("power/runtime_status", "suspended"));
    for file in ["gpu_busy_percent", "vbios_version", "max_link_speed", "current_link_speed"] {
        BlockedFile::new(&machine, "0000:03:00.0", file);
    }
    let found = scan(&machine);
    assert_eq!(found.source("sysfs"), ("ok", ""));
    assert_has(found.only_gpu(), json!({"state": "suspended", "util": null}));
}

#[test]
fn neither_library_opens_a_sleeping_gpu() {
    let machine = nvidia_machine(2);
    machine.write_device_file("0000:10:00.0", "power/runtime_status", "suspended");
    let found = scan(&machine);
    assert_eq!(found.each("state"), json!(["suspended", "ok"]));
    assert_eq!(found.each("temp"), json!([null, 35]));
    assert_contains(found.source("opencl").1, "would wake the sleeping GPU at 0000:10:00.0");
    let done: Vec<_> = machine.journal().into_iter().map(|note| note.text).collect();
    assert_eq!(done, ["nvml init", "nvml open 00000000:11:00.0"]);

    machine.write_device_file("0000:11:00.0", "power/runtime_status", "suspended");
    assert_eq!(scan(&machine).each("state"), json!(["suspended", "suspended"]));
    assert_eq!(machine.journal().len(), done.len());
}

#[test]
fn a_sleeping_gpu_that_no_opencl_driver_serves_does_not_hold_up_the_listing() {
    let machine = nvidia_machine(1);
    let integrated = PciDevice::new("0000:00:02.0", "8086:46a6", 0x0300).driver("i915");
    machine.plug(integrated.file("power/runtime_status", "suspended"));
    assert_eq!(scan(&machine).views("platform"), json!([[], ["NVIDIA CUDA"]]));
}

#[test]
fn a_gpu_with_values_that_cannot_be_read_is_kept_and_healthy() {
    let machine = nvidia_machine(1);
    machine.unset("/nvml/gpus/0/memory");
    machine.unset("/nvml/gpus/0/temp");
    machine.set("/nvml/gpus/0/name", vec![0xf8, 0x95, 0xa0]);
    machine.set("/nvml/gpus/0/architecture", 99);
    machine.set("/nvml/gpus/0/pstate", 77);
    let found = scan(&machine);
    assert_has(
        found.only_gpu(),
        json!({"state": "ok", "memory": null, "temp": null, "architecture": null, "pstate": null, "util": 0}),
    );
    assert_contains(found.only_gpu()["model"].as_str().unwrap(), "H100");
}

#[test]
fn a_file_that_blocks_the_first_full_read_does_not_hide_the_gpus() {
    let machine = nvidia_machine(1);
    machine.plug(radeon("0000:20:00.0"));
    BlockedFile::new(&machine, "0000:20:00.0", "vbios_version");
    let found = scan_with_hang(&machine);
    assert_eq!(found.source("sysfs").0, "timed_out");
    assert_eq!(found.each("sources"), json!([["sysfs", "nvml", "opencl"], ["sysfs"]]));
    assert_eq!(found.0["node"]["kernel"], "6.8.0-test");
}

#[test]
fn a_blocked_sensor_names_its_gpu_and_the_others_are_sampled() {
    let machine = Machine::new();
    machine.plug(radeon("0000:03:00.0"));
    machine.plug(radeon("0000:04:00.0").file("gpu_busy_percent", 9));
    BlockedFile::new(&machine, "0000:03:00.0", "gpu_busy_percent");
    let found = scan_with_hang(&machine);
    let reason = "the sensors of 0000:03:00.0 gave no answer within 5s";
    assert_eq!(found.source("sysfs"), ("timed_out", reason));
    assert_eq!(found.each("state"), json!(["unresponsive", "ok"]));
    assert_eq!(found.each("util"), json!([null, 9]));
}
