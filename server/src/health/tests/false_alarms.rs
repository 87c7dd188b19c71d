//! What looks wrong and is not.

use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{GpuFacts, GpuState, Source, SourceReport, SourceStatus};

use super::{NOTHING, set_driver, set_link, set_nvlinks};
use crate::testing::{Cluster, bare_gpu};

#[track_caller]
fn assert_never_alarmed(mut cluster: Cluster) {
    cluster.settle();
    let alarms = cluster.fixture.events.iter().filter(|event| event.finding.is_some());
    assert_eq!(Vec::from_iter(alarms.map(|event| &event.summary)), NOTHING);
}

#[test]
fn a_link_may_rest_while_its_gpu_is_idle() {
    for resting in [1, 2] {
        let mut cluster = Cluster::new(6, 1);
        cluster.agents.iter_mut().for_each(|agent| set_link(agent, 90, 4, 16));
        // It rests from the start, works briefly, and rests again.
        set_link(&mut cluster.agents[0], 0, resting, 16);
        cluster.settle();
        set_link(&mut cluster.agents[0], 90, 4, 16);
        cluster.tick();
        set_link(&mut cluster.agents[0], 0, resting, 8);
        assert_never_alarmed(cluster);
    }
}

#[test]
fn bursts_that_end_before_the_link_wakes_are_no_sustained_load() {
    let mut cluster = Cluster::new(1, 1);
    for util in [90, 90, 90, 0].repeat(5) {
        set_link(&mut cluster.agents[0], util, 1, 16);
        cluster.tick();
    }
    assert_never_alarmed(cluster);
}

#[test]
fn half_the_lanes_an_older_slot_and_no_bridge_are_the_wiring() {
    for nodes in [1, 6] {
        let mut cluster = Cluster::new(nodes, 2);
        for agent in &mut cluster.agents {
            set_link(agent, 90, 3, 8);
            set_nvlinks(agent, 0);
        }
        assert_never_alarmed(cluster);
    }
}

#[test]
fn turning_mig_on_takes_no_links_down() {
    let mut cluster = Cluster::new(6, 1);
    cluster.agents.iter_mut().for_each(|agent| set_nvlinks(agent, 12));
    cluster.tick();
    set_nvlinks(&mut cluster.agents[0], 0);
    cluster.agents[0].gpus[0].mig_enabled = Some(true);
    assert_never_alarmed(cluster);
}

#[test]
fn the_power_cap_idleness_and_a_moment_of_heat_are_no_slowdown() {
    let mut cluster = Cluster::new(1, 1);
    for (reasons, length_ms) in [(0x4, 3 * MINUTE), (0x60, MINUTE / 3), (0x1, 3 * MINUTE)] {
        cluster.agents[0].readings[Metric::Throttle] = Some(reasons);
        cluster.run(length_ms);
    }
    assert_never_alarmed(cluster);
}

#[test]
fn corrected_errors_and_those_of_earlier_boots_are_no_finding() {
    let mut cluster = Cluster::new(1, 1);
    let readings = &mut cluster.agents[0].readings;
    readings[Metric::EccCorrected] = Some(500);
    readings[Metric::EccUncorrectedLifetime] = Some(3);
    readings[Metric::EccUncorrected] = Some(0);
    assert_never_alarmed(cluster);
}

#[test]
fn nameless_cards_a_shared_machine_id_and_absent_drivers_are_normal() {
    let mut cluster = Cluster::new(2, 1);
    for agent in &mut cluster.agents {
        (agent.gpus[0].uuid, agent.gpus[0].serial) = (None, None);
        agent.node.machine_id = Some("cloned".into());
        let (source, status) = (Source::Opencl.into(), SourceStatus::Absent.into());
        agent.node.sources.push(SourceReport { source, status, reason: None });
        for (bus, state) in [(1, GpuState::NoDriver), (2, GpuState::Passthrough)] {
            let (state, pci_id) = (state.into(), Some(format!("8086:000{bus}")));
            agent.gpus.push(GpuFacts { state, pci_id, kernel_driver: None, ..bare_gpu(bus) });
        }
    }
    assert_never_alarmed(cluster);
}

#[test]
fn four_unlike_machines_are_nobodys_peers() {
    let mut cluster = Cluster::new(4, 4);
    for (number, agent) in cluster.agents.iter_mut().enumerate() {
        agent.gpus.truncate(number + 1);
        agent.gpus[0].vbios = Some(format!("9{number}"));
        set_driver(agent, &format!("55{number}"));
        set_link(agent, 90, 4, 16 >> number);
    }
    assert_never_alarmed(cluster);
}

#[test]
fn a_majority_of_four_or_of_another_product_sets_no_norm() {
    let mut small = Cluster::new(5, 1);
    set_driver(&mut small.agents[0], "535.1");
    assert_never_alarmed(small);

    let mut mixed = Cluster::new(9, 2);
    mixed.agents[0].node.product = Some("Workstation".into());
    mixed.agents[0].gpus.pop();
    set_driver(&mut mixed.agents[0], "535.1");
    assert_never_alarmed(mixed);
}

#[test]
fn a_rolling_upgrade_marks_only_its_first_and_last_four_nodes() {
    let mut cluster = Cluster::joined(30, 1);
    let mut upgrade = |node: usize| {
        set_driver(&mut cluster.agents[node], "570.1");
        cluster.tick().len()
    };
    let counts = Vec::from_iter((0..30).map(&mut upgrade));
    assert_eq!(counts, [&[1, 2, 3, 4][..], &[0; 21], &[4, 3, 2, 1, 0]].concat());
}

#[test]
fn boards_that_all_come_with_two_vbioses_are_alike() {
    let mut cluster = Cluster::new(6, 4);
    for agent in &mut cluster.agents {
        for (gpu, vbios) in agent.gpus.iter_mut().zip(["96.01", "96.02", "96.02", "96.02"]) {
            gpu.vbios = Some(vbios.into());
        }
    }
    assert_never_alarmed(cluster);
}
