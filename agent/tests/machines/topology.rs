//! Where GPUs are attached, and `scan --topology`.

use gpuinv_drivers::{Machine, PciDevice};
use serde_json::{Value, json};

use crate::support::*;

/// The rows of the matrix, each as its cells with spaces between.
fn matrix(machine: &Machine) -> Vec<String> {
    let Scan(rows) = Scan::by(agent(machine).args(["scan", "--topology"]));
    let rows = rows.as_array().unwrap();
    let cells = |row: &Value| {
        let cell = |number| row[format!("gpu{number}")].as_str().unwrap_or("-");
        (0..rows.len()).map(cell).collect::<Vec<_>>().join(" ")
    };
    rows.iter().map(cells).collect()
}

fn on_socket(device: PciDevice, socket: usize) -> PciDevice {
    device.file("numa_node", socket).file("local_cpulist", ["0-1,4-5", "2-3,6-7"][socket])
}

fn two_socket_machine() -> Machine {
    let machine = Machine::new();
    for cpu in 0..8 {
        let folder = format!("sys/devices/system/cpu/cpu{cpu}/topology");
        machine.write(&format!("{folder}/physical_package_id"), (cpu % 4 / 2).to_string());
        machine.write(&format!("{folder}/core_id"), (cpu % 2).to_string());
    }
    let switch = "pci0000:00/0000:00:01.0/0000:01:00.0";
    let places = [
        (format!("{switch}/0000:02:00.0/0000:03:00.0"), 0),
        (format!("{switch}/0000:02:01.0/0000:04:00.0"), 0),
        (format!("{switch}/0000:02:02.0/0000:05:00.0/0000:06:00.0/0000:07:00.0"), 0),
        ("pci0000:00/0000:00:02.0/0000:10:00.0".to_owned(), 0),
        ("pci0000:40/0000:40:01.0/0000:41:00.0".to_owned(), 0),
        ("pci0000:80/0000:80:01.0/0000:81:00.0".to_owned(), 1),
    ];
    for (card, (place, socket)) in (0..).zip(places) {
        machine.add_nvidia_card(on_socket(PciDevice::nvidia(&place), socket), card);
    }
    let near = PciDevice::new(&format!("{switch}/0000:02:03.0/0000:08:00.0"), "15b3:1021", 0x0207);
    machine.plug(on_socket(near, 0).file("infiniband/mlx5_0/node_type", "1: CA"));
    let far = PciDevice::new("pci0000:c0/0000:c0:01.0/0000:c1:00.0", "8086:1563", 0x0200);
    machine.plug(on_socket(far, 1).file("net/eno1/mtu", 1500));
    machine
}

#[test]
fn the_matrix_follows_the_bridges_between_gpus() {
    let machine = two_socket_machine();
    let expected = [
        "X PIX PXB PHB NODE SYS",
        "PIX X PXB PHB NODE SYS",
        "PXB PXB X PHB NODE SYS",
        "PHB PHB PHB X NODE SYS",
        "NODE NODE NODE NODE X SYS",
        "SYS SYS SYS SYS SYS X",
    ];
    assert_eq!(matrix(&machine), expected);
    let text = printed(agent(&machine).args(["scan", "--topology"]));
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&words, "GPU1 PIX X PXB PHB NODE SYS 0000:04:00.0");
}

#[test]
fn each_gpu_has_its_path_its_cpus_and_its_nearest_network_cards() {
    let found = scan(&two_socket_machine());
    assert_has(
        &found.0["gpus"][5],
        json!({"pcie_path": ["pci0000:80", "0000:80:01.0"], "numa": 1, "sockets": [1], "cpus": "2-3,6-7", "cores": "2-3"}),
    );
    assert_eq!(found.each("nic_distance"), json!(["PIX", "PIX", "PXB", "PHB", "NODE", "NODE"]));
    assert_eq!(
        [&found.each("nics")[0], &found.each("nics")[5]],
        [&json!(["mlx5_0"]), &json!(["eno1"])]
    );
    assert_has(&found.0["node"], json!({"cpu_sockets": 2, "cpu_cores": 4, "cpu_threads": 8}));
}

fn nvlinks(count: usize, bus_id: &str, remote_type: Option<u32>) -> Vec<Value> {
    vec![json!({"active": true, "bus_id": bus_id, "remote_type": remote_type}); count]
}

#[test]
fn a_bridge_joins_its_own_pair() {
    let machine = nvidia_machine(3);
    machine.set("/nvml/gpus/0/nvlinks", nvlinks(12, "00000000:11:00.0", Some(0)));
    machine.set("/nvml/gpus/1/nvlinks", nvlinks(12, "00000000:10:00.0", Some(0)));
    assert_eq!(matrix(&machine), ["X NV12 -", "NV12 X -", "- - X"]);
}

#[test]
fn nvswitches_are_known_by_their_address_or_else_by_their_type() {
    let machine = nvidia_machine(2);
    machine.plug(PciDevice::new("0000:83:00.0", "10de:22a3", 0x0680));
    machine.set("/nvml/gpus/0/nvlinks", nvlinks(18, "00000000:83:00.0", None));
    // A virtual machine hides the switch.
    machine.set("/nvml/gpus/1/nvlinks", nvlinks(18, "FFFFFFFF:FF:FF.0", Some(2)));
    machine.set("/nvml/gpus/1/nvlinks/4/active", false);
    assert_eq!(matrix(&machine), ["X NV17", "NV17 X"]);
    let found = scan(&machine);
    assert_eq!(found.each("nvlinks"), json!([18, 17]));
    assert_has(&found.each("links")[0][0], json!({"end": "switch", "peer": "0000:83:00.0"}));
    assert_has(&found.each("links")[1][0], json!({"end": "switch", "peer": null}));
}

#[test]
fn a_link_beside_links_to_switches_leads_to_a_switch() {
    let machine = nvidia_machine(2);
    machine.plug(PciDevice::new("0000:83:00.0", "10de:1ac2", 0x0680));
    let links = [nvlinks(5, "00000000:83:00.0", None), nvlinks(1, "00000000:84:00.0", None)];
    machine.set("/nvml/gpus/0/nvlinks", links.concat());
    machine.set("/nvml/gpus/1/nvlinks", links.concat());
    assert_eq!(matrix(&machine), ["X NV6", "NV6 X"]);
}

#[test]
fn xgmi_links_come_from_kfd_whose_order_is_not_the_buss() {
    let machine = Machine::new();
    for (node, bus, peers) in [(1, 0x63, &[3][..]), (2, 0x43, &[]), (3, 0x03, &[1])] {
        machine.plug(instinct(&format!("pci0000:00/0000:{bus:02x}:00.0")));
        add_kfd_node(&machine, node, bus << 8, node.into(), peers);
    }
    assert_eq!(matrix(&machine), ["X PHB XGMI", "PHB X PHB", "XGMI PHB X"]);
    assert_eq!(scan(&machine).each("render_minor"), json!([130, 129, 128]));
}
