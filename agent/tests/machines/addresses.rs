//! Joining the sources by PCI address, however each one spells it.

use gpuinv_drivers::{Machine, PciDevice, nvidia_uuid};
use serde_json::{Value, json};

use crate::support::*;

/// GPUs that only sysfs and OpenCL see, so that nothing but the address can join them.
fn scan_nvidia(addresses: &[&str], queries: Value) -> Scan {
    let machine = Machine::new();
    for address in addresses {
        machine.plug(PciDevice::nvidia(address));
    }
    let devices = queries.as_array().unwrap().iter().map(|each| opencl_gpu(0x10de, each.clone()));
    machine.install_opencl_driver("libnvidia-opencl.so.1", "NVIDIA CUDA", devices.collect());
    scan(&machine)
}

#[test]
fn bus_numbers_are_unsigned_bytes() {
    let found = scan_nvidia(
        &["0000:03:00.0", "0000:83:00.0"],
        json!([{"nvidia_bus": 0xffff_ff83_u32, "nvidia_slot": 0}]),
    );
    assert_eq!(found.views("index"), json!([[], [0]]));

    let machine = Machine::new();
    machine.plug(radeon("0000:41:00.0"));
    machine.plug(radeon("0000:c1:00.0"));
    machine.install_opencl_driver("libamdocl64.so", "ROCm", json!([rocm_device(0xc1, 0)]));
    assert_eq!(scan(&machine).views("index"), json!([[], [0]]));
}

#[test]
fn every_spelling_joins_and_prints_as_sysfs_does() {
    for (spelling, address) in [
        ("00000000:3B:00.0", "0000:3b:00.0"),
        ("0000:3B:00.0", "0000:3b:00.0"),
        ("3b:00.0", "0000:3b:00.0"),
        ("0000000F:01:00.0", "000f:01:00.0"),
        ("00010000:01:00.0", "10000:01:00.0"),
    ] {
        let machine = Machine::new();
        machine.add_nvidia_gpu(address);
        machine.set("/nvml/gpus/0/bus_id", spelling);
        machine.unset(&format!("{NVIDIA_DEVICES}/0/uuid"));
        let expected = json!({"pci": address, "sources": ["sysfs", "nvml", "opencl"]});
        assert_has(scan(&machine).only_gpu(), expected);
    }
}

#[test]
fn nvidias_slot_is_the_plain_device_number_before_it_is_split() {
    let slot = |slot| json!([{"nvidia_domain": 0, "nvidia_bus": 0, "nvidia_slot": slot}]);
    assert_eq!(
        scan_nvidia(&["0000:00:00.6", "0000:00:06.0"], slot(6)).views("index"),
        json!([[], [0]])
    );
    assert_eq!(
        scan_nvidia(&["0000:00:01.0", "0000:00:02.0"], slot(16)).views("index"),
        json!([[], [0]])
    );
}

#[test]
fn nvidias_slot_is_accepted_only_where_an_nvidia_gpu_is() {
    let machine = Machine::new();
    machine.plug(PciDevice::nvidia("0000:00:01.0"));
    machine.plug(radeon("0000:00:08.0"));
    let device = |slot| opencl_gpu(0x10de, json!({"nvidia_bus": 0, "nvidia_slot": slot}));
    machine.install_opencl_driver("libnvidia-opencl.so.1", "CUDA", json!([device(8), device(9)]));
    let found = scan(&machine);
    assert_eq!(found.views("index"), json!([[0], []]));
    assert_eq!(found.other_opencl("index"), json!([1]));
}

#[test]
fn an_unknown_domain_is_not_zero() {
    let without_domain = json!([{"nvidia_bus": 2, "nvidia_slot": 0}]);
    let one_fits = scan_nvidia(&["0000:01:00.0", "0005:02:00.0"], without_domain.clone());
    assert_eq!(one_fits.views("index"), json!([[], [0]]));
    let two_fit = scan_nvidia(&["0000:02:00.0", "0005:02:00.0"], without_domain);
    assert_eq!(two_fit.views("index"), json!([[], []]));
}

#[test]
fn devices_that_differ_only_in_an_untold_domain_are_ambiguous() {
    let machine = Machine::new();
    for domain in 0..4 {
        machine.plug(instinct(&format!("000{domain}:02:00.0")));
    }
    machine.install_opencl_driver("libamdocl64.so", "ROCm", vec![rocm_device(2, 0); 4].into());
    let found = scan(&machine);
    assert_eq!(found.views("index"), json!([[], [], [], []]));
    let reason = "ambiguous: it gives no PCI domain, and 4 GPUs fit";
    assert_eq!(found.other_opencl("reason"), json!(vec![reason; 4]));
}

#[test]
fn all_four_fields_make_the_key() {
    let machine = Machine::new();
    machine.plug(PciDevice::new("05f4:00:00.0", "1414:b111", 0x0108).driver("nvme"));
    for (card, address) in ["0001:00:00.0", "0000:10:1d.0", "0000:10:1c.0"].iter().enumerate() {
        machine.add_nvidia_gpu(address);
        machine.unset(&format!("{NVIDIA_DEVICES}/{card}/uuid"));
    }
    let found = scan(&machine);
    assert_eq!(found.each("pci"), json!(["0000:10:1c.0", "0000:10:1d.0", "0001:00:00.0"]));
    assert_eq!(found.each("index"), json!([2, 1, 0]));
    assert_eq!(found.views("index"), json!([[2], [1], [0]]));
}

#[test]
fn a_failed_query_concerns_that_device_and_that_query_alone() {
    let devices = json!([
        {"khr_address": [0, 3, 0, 0]},
        {"nvidia_bus": 2, "nvidia_slot": 0},
        {"0x410f": [1, 2, 3], "0x400a": [7], "nvidia_bus": 1, "nvidia_slot": 0},
        {"faults": {"clGetDeviceInfo": -5}},
    ]);
    let found = scan_nvidia(&["0000:01:00.0", "0000:02:00.0", "0000:03:00.0"], devices);
    assert_eq!(found.views("index"), json!([[2], [1], [0]]));
    assert_eq!(found.other_opencl("index"), json!([3]));
}

#[test]
fn no_index_is_a_join_key() {
    let machine = nvidia_machine(4);
    let listed = machine.get(NVIDIA_DEVICES);
    machine.set(NVIDIA_DEVICES, [2, 0, 3, 1].map(|card| listed[card].clone()).to_vec());
    for index in 0..4 {
        machine.set(&format!("/nvml/gpus/{index}/minor"), 3 - index);
        machine.set(&format!("/nvml/gpus/{index}/temp"), 50 + index);
    }
    let found = scan(&machine);
    assert_eq!(found.each("uuid"), json!([0, 1, 2, 3].map(nvidia_uuid)));
    assert_eq!(found.each("minor"), json!([3, 2, 1, 0]));
    assert_eq!(found.each("temp"), json!([50, 51, 52, 53]));
    assert_eq!(found.views("index"), json!([[1], [3], [0], [2]]));
}
