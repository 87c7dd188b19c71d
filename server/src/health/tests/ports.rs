//! Network ports, and the GPUs on which they bear.

use gpuinv_model::{
    Metric,
    time::{HOUR, MINUTE},
};
use gpuinv_proto::v1::*;

use super::NOTHING;
use crate::{
    placement::{Reserved, place},
    query::{Selected, table},
    testing::{Cluster, address, port},
};

/// Each node has two GPUs, each under one PCIe switch with a port's card. A third port has no cable.
fn fleet(nodes: usize) -> Cluster {
    let mut cluster = Cluster::new(nodes, 2);
    let under = |switch: usize, port: &str| {
        let path = ["host", &format!("root{switch}"), "up", port].map(String::from).into();
        Some(Attachment { path, ..Attachment::default() })
    };
    for agent in &mut cluster.agents {
        agent.node.ports = (0..3).map(port).collect();
        for (at, port) in agent.node.ports.iter().enumerate() {
            let card =
                NetworkCard { pci: port.pci.clone(), name: None, attachment: under(at, "nic") };
            agent.node.network_cards.push(card);
        }
        agent.gpus.iter_mut().enumerate().for_each(|(at, gpu)| gpu.attachment = under(at, "gpu"));
        unplug(&mut agent.node.ports[2]);
    }
    cluster
}

fn joined(nodes: usize) -> Cluster {
    let mut cluster = fleet(nodes);
    assert_eq!(cluster.settle(), NOTHING);
    cluster.fixture.events.clear();
    cluster
}

fn unplug(port: &mut NetworkPort) {
    port.set_state(PortState::Down);
    port.rate_mbps = None;
}

/// Without the GPUs that each port serves.
fn evidence(cluster: &Cluster) -> Vec<&str> {
    let findings = cluster.findings().into_iter();
    findings.filter_map(|finding| finding.evidence.split("; it serves").next()).collect()
}

fn list(cluster: &Cluster, targets: &[&str], filter: &str, columns: &str) -> Vec<String> {
    let (fleet, now_ms) = (&cluster.fixture.fleet, cluster.fixture.now_ms);
    let selection =
        Selection { filter: filter.into(), ..crate::testing::targets(targets).unwrap() };
    let selected = Selected::resolve(fleet, &selection, Subject::Ports, now_ms).unwrap();
    let columns = columns.split(' ').map(String::from).collect();
    let request = QueryRequest { subject: Subject::Ports.into(), columns, ..Default::default() };
    let rows = table(fleet, &selected, &request, now_ms).unwrap().1;
    rows.map(|row| Vec::from_iter(row.iter().map(ToString::to_string)).join(" ")).collect()
}

#[test]
fn a_port_that_goes_down_bears_on_its_nearest_gpu_which_placement_then_avoids() {
    let mut cluster = joined(1);
    let placed = |cluster: &Cluster| {
        let (fixture, demand) =
            (&cluster.fixture, Demand { gpus_per_node: 1, ..Demand::default() });
        place(&fixture.fleet, &demand, &Reserved::default(), fixture.now_ms).unwrap()[0].card
    };
    assert_eq!(placed(&cluster), 1);
    unplug(&mut cluster.agents[0].node.ports[0]);
    assert_eq!(cluster.tick(), ["n0 port_down"]);
    assert_eq!(cluster.fixture.events[0].summary, "mlx5_0/1 state: active -> down");
    assert_eq!(evidence(&cluster), ["mlx5_0/1 has no link; it has been active"]);
    assert_eq!(placed(&cluster), 2);
    assert_eq!(
        list(&cluster, &[], "health = warning", "device state best_rate gpus"),
        [format!("mlx5_0 down 400 {}", address(0))]
    );
    assert_eq!(list(&cluster, &["n0/1"], "rate >= 400Gb/s", "device port"), ["mlx5_1 1"]);
    cluster.agents[0].node.ports[0] = port(0);
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn a_port_has_time_to_come_up_after_a_boot() {
    let mut cluster = joined(1);
    cluster.reboot(0);
    cluster.agents[0].node.ports[0].set_state(PortState::Init);
    assert_eq!(cluster.run(MINUTE), NOTHING);
    assert_eq!(cluster.settle(), ["n0 port_down"]);
    cluster.reboot(0);
    assert_eq!(cluster.tick(), ["n0 port_down"]);
}

#[test]
fn a_vanished_port_is_remembered_and_one_that_is_renamed_or_moved_is_not_missed() {
    let mut cluster = joined(1);
    cluster.agents[0].node.ports[0].pci = address(150);
    cluster.agents[0].node.ports[1].device = "ibp24s0".into();
    cluster.agents[0].node.ports.pop();
    assert_eq!(cluster.tick(), NOTHING);

    cluster.agents[0].node.ports.remove(0);
    cluster.agents[0].node.ports[0].device = "mlx5_0".into();
    assert_eq!(cluster.settle(), ["n0 port_down"]);
    let listed = list(&cluster, &[], "", "pci state health");
    assert_eq!(
        listed,
        [format!("{} active ok", address(101)), format!("{} missing warning", address(150))]
    );
}

#[test]
fn ports_are_not_missed_while_sysfs_does_not_answer() {
    let mut cluster = joined(1);
    let (source, status) = (Source::Sysfs.into(), SourceStatus::TimedOut.into());
    cluster.agents[0].node.sources = vec![SourceReport { source, status, reason: None }];
    cluster.agents[0].node.ports.clear();
    assert_eq!(cluster.tick(), ["n0 source_failing"]);
}

#[test]
fn a_port_that_was_always_poor_is_held_against_the_peers() {
    let mut cluster = fleet(10);
    unplug(&mut cluster.agents[0].node.ports[0]);
    cluster.agents[1].node.ports[1].rate_mbps = Some(100_000);
    cluster.agents[2].node.ports.remove(1);
    // An older agent, and a node that has a card in another slot.
    cluster.agents[3].node.ports.clear();
    cluster.agents[3].newest_metric = Metric::EccUncorrectedLifetime;
    cluster.agents[4].node.ports[0].pci = address(150);
    assert_eq!(cluster.tick(), ["n0 port_down", "n1 port_slow", "n2 port_down"]);
    assert_eq!(
        evidence(&cluster),
        [
            "mlx5_0/1 has no link; it is active on the node's peers",
            "mlx5_1/1: its peers have 400 Gb/s",
            "it has no port at 0000:65:00.0; its peers have mlx5_1/1 there"
        ]
    );
}

#[test]
fn a_port_that_slows_is_held_against_its_own_past() {
    let mut cluster = joined(1);
    cluster.agents[0].node.ports[0].rate_mbps = Some(200_000);
    assert_eq!(cluster.tick(), ["n0 port_slow"]);
    cluster.agents[0].node.ports[0].link_layer = Some("Ethernet".into());
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn flaps_and_errors_count_when_they_rise_and_congestion_does_not() {
    let mut cluster = fleet(1);
    let count = |cluster: &mut Cluster, metric, value| {
        cluster.agents[0].set("mlx5_1/1", metric, value);
        cluster.tick()
    };
    for (metric, value) in [
        (Metric::Flaps, 200),
        (Metric::Flaps, 202),
        (Metric::SymbolErrors, 60_000),
        (Metric::SymbolErrors, 60_005),
        (Metric::TransmitDiscards, 0),
        (Metric::TransmitDiscards, 1_000_000),
    ] {
        assert_eq!(count(&mut cluster, metric, value), NOTHING);
    }
    cluster.fixture.now_ms += 5 * HOUR;
    assert_eq!(count(&mut cluster, Metric::Flaps, 203), ["n0 port_flapping"]);
    count(&mut cluster, Metric::SymbolErrors, 61_000);
    assert_eq!(
        evidence(&cluster),
        [
            "mlx5_1/1: symbol_errors has risen by 120 or more within 1h",
            "mlx5_1/1: flaps has risen by 3 or more within 12h"
        ]
    );
    assert_eq!(list(&cluster, &[], "flaps > 0", "device flaps"), ["mlx5_1 203"]);
}

#[test]
fn a_node_without_ports_is_odd_only_among_peers_that_have_them() {
    let mut cluster = fleet(8);
    cluster.agents[0].node.ports.clear();
    assert_eq!(cluster.tick(), ["n0 port_down"; 2]);
    assert!(cluster.findings()[0].evidence.ends_with("it serves 0000:00:00.0 (serial S-0.0)"));
    let mut cluster = fleet(12);
    cluster.agents[..6].iter_mut().for_each(|agent| agent.node.ports.clear());
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn flapping_outlasts_a_new_name_and_a_reboot() {
    let mut cluster = fleet(1);
    for flaps in [0, 3] {
        cluster.agents[0].set("mlx5_0/1", Metric::Flaps, flaps);
        cluster.tick();
    }
    cluster.agents[0].node.ports[0].device = "ibp32s0".into();
    cluster.agents[0].set("ibp32s0/1", Metric::Flaps, 0);
    cluster.reboot(0);
    assert_eq!(cluster.settle(), ["n0 port_flapping"]);
    cluster.fixture.now_ms += 12 * HOUR;
    assert_eq!(cluster.settle(), NOTHING);
}

#[test]
fn a_full_counter_is_a_finding_until_it_is_reset() {
    let mut cluster = fleet(1);
    cluster.agents[0].set("mlx5_0/1", Metric::SymbolErrors, 65_535);
    assert_eq!(cluster.tick(), ["n0 port_errors"]);
    cluster.agents[0].set("mlx5_0/1", Metric::SymbolErrors, 0);
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn a_port_that_was_accepted_as_unused_counts_again_once_it_has_been_used() {
    let mut cluster = joined(1);
    for _ in 0..2 {
        unplug(&mut cluster.agents[0].node.ports[0]);
        assert_eq!(cluster.tick(), ["n0 port_down"]);
        cluster.resolve("n0", Resolution::Accept);
        assert_eq!(cluster.settle(), NOTHING);
        cluster.agents[0].node.ports[0] = port(0);
        cluster.tick();
    }
}
