//! What names a card, and readings that must not be taken for faults.

use gpuinv_drivers::{Machine, PciDevice, nvidia_uuid};
use serde_json::json;

use crate::support::*;

#[test]
fn placeholders_are_no_identity() {
    let machine = nvidia_machine(3);
    for (index, serial) in ["N/A", "", "0000000000000"].into_iter().enumerate() {
        machine.set(&format!("/nvml/gpus/{index}/serial"), serial);
        machine
            .set(&format!("/nvml/gpus/{index}/uuid"), "GPU-00000000-0000-0000-0000-000000000000");
        machine.set(&format!("{NVIDIA_DEVICES}/{index}/uuid"), vec![0; 16]);
    }
    machine.plug(
        instinct("0000:20:00.0").file("unique_id", "0000000000000000").file("serial_number", 0),
    );
    let found = scan(&machine);
    assert_eq!(found.each("serial"), json!([null, null, null, null]));
    assert_eq!(found.each("uuid"), json!([null, null, null, null]));
    assert_eq!(found.views("index"), json!([[0], [1], [2], []]));
}

#[test]
fn an_opencl_uuid_that_is_made_from_the_address_is_no_identity() {
    let machine = Machine::new();
    machine.plug(radeon("0000:c1:00.0"));
    machine.plug(PciDevice::nvidia("0000:c2:00.0").driver("nouveau"));
    let device = |vendor, bus: u8| {
        let uuid = (u128::from(bus) << 88).to_be_bytes();
        opencl_gpu(vendor, json!({"khr_address": [0, bus, 0, 0], "uuid": uuid}))
    };
    let devices = json!([device(0x1002, 0xc1), device(0x10de, 0xc2)]);
    machine.install_opencl_driver("libRusticlOpenCL.so.1", "rusticl", devices);
    let found = scan(&machine);
    assert_eq!(found.views("index"), json!([[0], [1]]));
    assert_eq!(found.each("uuid"), json!([null, null]));
}

#[test]
fn nvidias_opencl_uuid_is_the_cards_own() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/faults/nvmlInit_v2", DRIVER_NOT_LOADED);
    assert_has(scan(&machine).only_gpu(), json!({"uuid": nvidia_uuid(0), "index": null}));
}

#[test]
fn the_pcie_serial_is_not_the_boards() {
    let machine = Machine::new();
    let serial = "48-b0-2d-01-02-03-04-05";
    machine.add_nvidia_card(PciDevice::nvidia("0000:01:00.0").file("serial_number", serial), 7);
    assert_has(
        scan(&machine).only_gpu(),
        json!({"serial": "1650000000007", "pcie_serial": serial}),
    );
}

#[test]
fn the_link_in_use_is_a_sample_beside_the_link_that_the_card_supports() {
    let machine = nvidia_machine(1);
    for (key, value) in [("pcie_gen", 1), ("pcie_width", 8), ("pstate", 8)] {
        machine.set(&format!("/nvml/gpus/0/{key}"), value);
    }
    assert_has(
        scan(&machine).only_gpu(),
        json!({"state": "ok", "pstate": 8, "pcie_gen": 1, "pcie_max_gen": 5, "pcie_width": 8, "pcie_max_width": 16}),
    );
}

#[test]
fn a_card_that_holds_a_switch_has_its_real_link_on_the_upstream_port() {
    for (gpu, switch, driver, inner_speed, inner_width) in [
        ("8086:e20b", "8086:e2ff", "xe", "2.5 GT/s PCIe", 1),
        ("1002:7550", "1002:1478", "amdgpu", "32.0 GT/s PCIe", 16),
    ] {
        let machine = Machine::new();
        let upstream = "pci0000:00/0000:00:01.0/0000:01:00.0";
        let slot = PciDevice::new(upstream, switch, 0x0604).pcie_link("16.0 GT/s PCIe", 8);
        machine
            .plug(slot.file("current_link_speed", "8.0 GT/s PCIe").file("current_link_width", 4));
        machine.plug(PciDevice::new(&format!("{upstream}/0000:02:01.0"), switch, 0x0604));
        let gpu = PciDevice::new(&format!("{upstream}/0000:02:01.0/0000:03:00.0"), gpu, 0x0300);
        machine.plug(gpu.driver(driver).pcie_link(inner_speed, inner_width));
        assert_has(
            scan(&machine).only_gpu(),
            json!({
                "pcie_max_gen": 4, "pcie_max_width": 8, "pcie_gen": 3, "pcie_width": 4,
                "pcie_path": ["pci0000:00", "0000:00:01.0"],
            }),
        );
    }
}

#[test]
fn no_link_and_a_link_inside_the_card_are_unknown() {
    let machine = Machine::new();
    let links =
        [("Unknown", 16), ("8.0 GT/s PCIe", 0), ("8.0 GT/s PCIe", 255), ("2.5 GT/s PCIe", 1)];
    for (bus, (speed, width)) in links.into_iter().enumerate() {
        let gpu = PciDevice::new(&format!("0000:0{bus}:00.0"), "8086:e20b", 0x0300);
        machine.plug(gpu.driver("xe").pcie_link(speed, width));
    }
    let found = scan(&machine);
    for field in ["pcie_gen", "pcie_width", "pcie_max_gen", "pcie_max_width"] {
        assert_eq!(found.each(field), json!([null, null, null, null]), "{field}");
    }
}

#[test]
fn nvlinks_that_are_down_and_a_power_cap_leave_a_gpu_ok() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/nvlinks", vec![json!({"active": false}); 12]);
    machine.set("/nvml/gpus/0/throttle", 4);
    assert_has(
        scan(&machine).only_gpu(),
        json!({"state": "ok", "nvlinks": 0, "throttle": ["sw_power_cap"]}),
    );
}
