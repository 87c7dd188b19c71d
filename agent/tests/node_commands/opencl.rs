use std::collections::BTreeSet;

use gpuinv_drivers::{Machine, has_program};
use serde_json::{Value, json};

use crate::{Ran, nvidia_machine, run};

const NVIDIA_DEVICES: &str = "/opencl/libnvidia-opencl.so.1/platforms/0/devices";

#[test]
fn raw_lines_are_those_of_clinfo_on_pocl() {
    let machine = Machine::new();
    if !machine.install_pocl() || !has_program("clinfo") {
        return;
    }
    let theirs = Ran::from(machine.command("clinfo").arg("--raw").output().unwrap()).exits(0).out;
    let ours = run(&machine, "opencl --raw").exits(0).out;
    let ours: BTreeSet<_> = ours.lines().collect();
    let properties: Vec<_> = theirs.lines().filter(|line| line.contains("  CL_")).collect();
    let lacking: Vec<_> = properties.iter().filter(|line| !ours.contains(*line)).collect();
    println!("{} of {} lines are the same", properties.len() - lacking.len(), properties.len());
    assert!(properties.len() > 100, "clinfo found no device:\n{theirs}");
    assert!(lacking.len() * 20 <= properties.len(), "{lacking:#?}");
}

#[test]
fn a_gpu_has_its_vendors_properties_in_every_form() {
    let machine = nvidia_machine(2);
    let raw = run(&machine, "opencl --raw").exits(0).out;
    for line in [
        "#PLATFORMS                                        1",
        "[P0/*]  #DEVICES                                          2",
        "[P0/1]    CL_DEVICE_VENDOR_ID                             0x10de",
        "[P0/1]    CL_DEVICE_UUID_KHR                              5eed0000-1111-2222-3333-000000000001",
        "[P0/1]    CL_DEVICE_PCI_BUS_ID_NV                         59",
        "[P0/1]    CL_DEVICE_PCI_BUS_INFO_KHR                      PCI-E, 0000:3b:00.0",
    ] {
        assert!(raw.lines().any(|printed| printed == line), "{line} is not in\n{raw}");
    }

    let document = run(&machine, "opencl -o json").exits(0).json();
    let properties = &document["platforms"][0]["devices"][1]["properties"];
    assert_eq!(properties["CL_DEVICE_WARP_SIZE_NV"], 32);
    assert_eq!(properties["CL_DEVICE_HOST_UNIFIED_MEMORY"], false);
    assert_eq!(properties["CL_DEVICE_TYPE"], json!(["CL_DEVICE_TYPE_GPU"]));
    assert_eq!(properties.get("CL_DEVICE_BOARD_NAME_AMD"), None);

    assert!(run(&machine, "opencl").exits(0).out.contains("48 KiB (49152 B)"));
    let csv = run(&machine, "opencl -o csv").exits(0).out;
    assert_eq!(csv.lines().next(), Some("platform,index,property,value,unit,error"));
    assert!(csv.contains("\nNVIDIA CUDA,1,CL_DEVICE_LOCAL_MEM_SIZE,49152,B,\n"), "{csv}");
}

#[test]
fn a_property_that_fails_shows_its_error_and_the_rest_go_on() {
    let machine = nvidia_machine(1);
    machine.set(&format!("{NVIDIA_DEVICES}/0/0x1002"), json!([1, 2, 3]));
    machine.set(&format!("{NVIDIA_DEVICES}/0/0x1028"), json!(1u32.to_ne_bytes()));
    let document = run(&machine, "opencl -o json").exits(0).json();
    let device = &document["platforms"][0]["devices"][0];
    let error = |name: &str| device["errors"][name].as_str().unwrap();
    assert_eq!(device["properties"]["CL_DEVICE_MAX_COMPUTE_UNITS"], Value::Null);
    assert!(error("CL_DEVICE_MAX_COMPUTE_UNITS").contains("3 bytes"));
    assert_eq!(error("CL_DEVICE_ADDRESS_BITS"), "CL_INVALID_VALUE: error -30");
    assert!(error("CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE").contains("creating a context"));
    assert_eq!(device["properties"]["CL_DEVICE_REGISTERS_PER_BLOCK_NV"], 65536);
}

#[test]
fn drivers_that_crash_or_hang_cost_only_their_own_answers() {
    let machine = nvidia_machine(1);
    for (library, fault) in [("libcrashes.so", "crash"), ("libhangs.so", "hang")] {
        machine.install_opencl_driver(library, "Broken", json!([]));
        machine.set(&format!("/opencl/{library}/faults/*"), fault);
    }
    let ran = run(&machine, "opencl -o json --probe-timeout 3s").exits(2);
    let ran = ran.says("libcrashes.so crashed (SIGSEGV); libhangs.so gave no answer within 3s");
    assert_eq!(ran.json()["platforms"][0]["name"], "NVIDIA CUDA");
}

#[test]
fn a_device_that_crashes_its_driver_leaves_the_others() {
    let machine = nvidia_machine(2);
    machine.set(&format!("{NVIDIA_DEVICES}/0/faults/*"), "crash");
    let document = run(&machine, "opencl -o json").exits(2).says("NVIDIA CUDA:0").json();
    let devices = &document["platforms"][0]["devices"];
    assert_eq!(devices[0]["error"], "libnvidia-opencl.so.1 crashed (SIGSEGV)");
    assert_eq!(devices[1]["properties"]["CL_DEVICE_PCI_BUS_ID_NV"], 0x3b);
}

#[test]
fn a_platform_is_chosen_by_part_of_its_name() {
    let machine = nvidia_machine(1);
    machine.install_opencl_driver("libother.so", "Other", json!([]));
    let platforms = &run(&machine, "opencl --platform cuDA -o json").exits(0).json()["platforms"];
    assert_eq!(platforms.as_array().unwrap().len(), 1);
    assert_eq!(platforms[0]["name"], "NVIDIA CUDA");
    run(&machine, "opencl --platform rocm").exits(1).says("choose from: NVIDIA CUDA, Other");
}

#[test]
fn no_opencl_is_an_empty_answer_with_its_reason() {
    let ran =
        run(&Machine::new(), "opencl -o json").exits(0).says("libOpenCL.so.1 is not installed");
    assert_eq!(ran.json()["platforms"], json!([]));
}

#[test]
fn a_drivers_text_cannot_act_on_the_terminal() {
    let machine = Machine::new();
    let device = json!({"type": 4, "name": "a\u{1b}[2Jb\n", "extensions": "\u{9b}c"});
    machine.install_opencl_driver("libodd.so", "\u{1b}]0;title\u{7}", json!([device]));
    for command in ["opencl", "opencl --raw", "opencl -o json", "opencl -o csv", "check"] {
        let Ran { out, err, .. } = run(&machine, command);
        assert!(out.contains("[2Jb"), "{out}");
        assert!(!(out + &err).contains(|c: char| c.is_control() && c != '\n'), "{command}");
    }
}

#[test]
fn like_devices_have_the_same_properties_in_a_recording_and_no_context_is_made() {
    let machine = nvidia_machine(2);
    machine.set(&format!("{NVIDIA_DEVICES}/0/0x1028"), json!(1u32.to_ne_bytes()));
    machine.set(&format!("{NVIDIA_DEVICES}/1/0x1028"), json!(1u32.to_ne_bytes()));
    let recording = run(&machine, "record").exits(0).json();
    let devices = &recording["opencl"]["found"][0]["devices"];
    assert_eq!(devices[0]["properties"]["CL_DEVICE_WARP_SIZE_NV"], "32");
    assert_eq!(devices[0]["properties"], devices[1]["properties"]);
    assert!(machine.journal().iter().all(|note| note.text != "opencl context"));
}
