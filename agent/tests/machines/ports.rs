//! InfiniBand and RoCE ports.

use std::{fs, os::unix::fs::symlink};

use gpuinv_drivers::{Machine, PciDevice};
use gpuinv_model::{DeviceClass::NetworkPort as Port, Metric};
use gpuinv_proto::v1::{NetworkPort, PortState};
use serde_json::json;

use crate::support::*;

const CARD: &str = "0000:20:00.0";

fn port_file(name: &str) -> String {
    format!("infiniband/mlx5_0/ports/1/{name}")
}

#[track_caller]
fn wait_for_ports(server: &Server, states: &[PortState]) -> Vec<NetworkPort> {
    let fitting = server.wait_for_inventory(|all| {
        all.node.iter().flat_map(|node| &node.ports).map(NetworkPort::state).eq(states.to_vec())
    });
    fitting.node.unwrap().ports
}

#[test]
fn a_port_has_its_facts_and_counters_and_no_rate_while_it_is_down() {
    let (machine, server) = (Machine::new(), Server::start());
    let counters = [
        (Metric::Flaps, "counters/link_downed"),
        (Metric::SymbolErrors, "counters/symbol_error"),
        (Metric::ErrorRecoveries, "counters/link_error_recovery"),
        (Metric::ReceiveErrors, "counters/port_rcv_errors"),
        (Metric::TransmitDiscards, "counters/port_xmit_discards"),
        (Metric::IntegrityErrors, "counters/local_link_integrity_errors"),
        (Metric::BufferOverruns, "counters/excessive_buffer_overrun_errors"),
        (Metric::AckTimeouts, "hw_counters/local_ack_timeout_err"),
    ];
    let card = infiniband_card(CARD, "mlx5_0").file("net/ib0/operstate", "down");
    machine.plug(
        counters.iter().fold(card, |card, (metric, file)| card.file(&port_file(file), metric.id())),
    );
    let _agent = RunningAgent::start(&machine, &server, &[]);
    let expected = NetworkPort {
        device: "mlx5_0".into(),
        port: 1,
        pci: CARD.into(),
        state: PortState::Active.into(),
        physical_state: Some("LinkUp".into()),
        rate_mbps: Some(400_000),
        link_layer: Some("InfiniBand".into()),
        interface: Some("ib0".into()),
    };
    assert_eq!(wait_for_ports(&server, &[PortState::Active]), [expected]);
    for (metric, _) in counters {
        server.wait_for_samples_in(Port, metric, &[Some(metric.id().into())]);
    }

    machine.write_device_file(CARD, &port_file("rate"), "200 Gb/sec (2X NDR)");
    server.wait_for_inventory(|all| all.node.as_ref().unwrap().ports[0].rate_mbps == Some(200_000));
    machine.write_device_file(CARD, &port_file("phys_state"), "2: Polling");
    machine.write_device_file(CARD, &port_file("state"), "1: DOWN");
    let down = &wait_for_ports(&server, &[PortState::Down])[0];
    assert_eq!((down.rate_mbps, down.physical_state()), (None, "Polling"));
}

#[test]
fn flaps_are_counted_by_the_agent_only_where_the_kernel_cannot() {
    let (machine, server) = (Machine::new(), Server::start());
    let cards = ["0000:20:00.0", "0000:21:00.0", "0000:22:00.0", "0000:23:00.0"];
    let file = |at: usize, name: &str| format!("infiniband/mlx5_{at}/ports/1/{name}");
    let card = |at: usize| infiniband_card(cards[at], &format!("mlx5_{at}"));
    machine.plug(card(0).file(&file(0, "counters/link_downed"), 7));
    machine.plug(card(1).file(&file(1, "counters/link_downed"), 255));
    machine.plug(card(2));
    machine.plug(
        card(3).file(&file(3, "link_layer"), "Ethernet").file("net/eth0/carrier_down_count", 3),
    );
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples_in(Port, Metric::Flaps, &[7, 255, 0, 3].map(Some));
    for (text, state) in [
        ("1: DOWN", PortState::Down),
        ("2: INIT", PortState::Init),
        ("4: ACTIVE", PortState::Active),
    ] {
        for (at, card) in cards.iter().enumerate() {
            machine.write_device_file(card, &file(at, "state"), text);
        }
        wait_for_ports(&server, &[state; 4]);
    }
    machine.write_device_file(cards[0], &file(0, "counters/link_downed"), 8);
    machine.write_device_file(cards[3], "net/eth0/carrier_down_count", 4);
    server.wait_for_samples_in(Port, Metric::Flaps, &[8, 256, 1, 4].map(Some));
}

#[test]
fn virtual_functions_are_left_out_and_efa_follows_its_interface() {
    let machine = Machine::new();
    machine.plug(infiniband_card(CARD, "mlx5_0"));
    machine.plug(infiniband_card("0000:20:00.2", "mlx5_2").symlink("physfn", "../0000:20:00.0"));
    machine.plug(
        infiniband_card("0000:30:00.0", "efa_0").driver("efa").file("net/eth1/operstate", "down"),
    );
    machine.plug(infiniband_card("0000:31:00.0", "efa_1").driver("efa"));
    machine.write("sys/class/infiniband/rxe0/ports/1/state", "4: ACTIVE");
    assert_has(
        &scan(&machine).0["node"],
        json!({"ports_up": ["mlx5_0/1", "efa_1/1"], "ports_down": ["efa_0/1"]}),
    );
}

#[test]
fn a_bonded_device_that_comes_later_changes_the_layout_and_uses_its_bond() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(PciDevice::new(CARD, "15b3:1021", 0x0200).file("net/eth0/carrier_down_count", 9));
    machine.write("sys/class/net/bond0/carrier_down_count", "2");
    let _agent = RunningAgent::start(&machine, &server, &[]);
    let layout = server.wait_for_inventory(|_| true).layout;

    let device = machine.device_folder(CARD).join("infiniband/mlx5_bond_0");
    for (name, text) in
        [("state", "4: ACTIVE"), ("link_layer", "Ethernet"), ("gid_attrs/ndevs/0", "bond0")]
    {
        machine.write_device_file(CARD, &format!("infiniband/mlx5_bond_0/ports/1/{name}"), text);
    }
    symlink(machine.device_folder(CARD), device.join("device")).unwrap();
    let class = machine.sysroot().join("sys/class/infiniband");
    fs::create_dir(&class).unwrap();
    symlink(device, class.join("mlx5_bond_0")).unwrap();
    assert_eq!(wait_for_ports(&server, &[PortState::Active])[0].interface(), "bond0");
    server.wait_for_samples_in(Port, Metric::Flaps, &[Some(2)]);
    assert_ne!(server.wait_for_inventory(|_| true).layout, layout);
}

#[test]
fn a_card_that_hangs_becomes_unknown_and_stalls_nothing_else() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(instinct("0000:05:00.0").file("gpu_busy_percent", 1));
    machine.plug(infiniband_card(CARD, "mlx5_0"));
    machine.plug(infiniband_card("0000:21:00.0", "mlx5_1"));
    let _agent = RunningAgent::start(&machine, &server, &["--probe-timeout", "2s"]);
    wait_for_ports(&server, &[PortState::Active; 2]);

    let blocked = BlockedFile::new(&machine, CARD, &port_file("state"));
    wait_for_ports(&server, &[PortState::Unspecified, PortState::Active]);
    machine.write_device_file("0000:05:00.0", "gpu_busy_percent", 2);
    machine.write_device_file("0000:21:00.0", "infiniband/mlx5_1/ports/1/state", "1: DOWN");
    server.wait_for_samples(Metric::Util, &[Some(2)]);
    wait_for_ports(&server, &[PortState::Unspecified, PortState::Down]);

    machine.write_device_file(CARD, &port_file("state"), "4: ACTIVE");
    blocked.release();
    wait_for_ports(&server, &[PortState::Active, PortState::Down]);
}
