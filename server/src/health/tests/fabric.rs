//! NVLink fabrics, and the links of one board.

use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{
    Fabric,
    FabricState::{self, *},
    Health, LinkEnd, LinkKind, PeerLink,
};

use super::NOTHING;
use crate::testing::{Cluster, address};

fn set_state(cluster: &mut Cluster, state: FabricState) -> &mut Fabric {
    cluster.agents[0].gpus[0].fabric.insert(Fabric { state: state.into(), ..Fabric::default() })
}

#[test]
fn a_gpu_is_not_available_until_it_has_joined_and_critical_if_that_takes_long() {
    let mut cluster = Cluster::new(1, 1);
    set_state(&mut cluster, InProgress);
    assert_eq!(cluster.run(MINUTE), NOTHING);
    assert_eq!(cluster.obstacles(0), ["fabric"]);
    cluster.agents[0].gpus[0].vbios = Some("another fact does not start the wait again".into());
    assert_eq!(cluster.run(80_000), ["n0 fabric_down"]);
    cluster.reboot(0);
    assert_eq!(cluster.tick(), ["n0 fabric_down"]);
    set_state(&mut cluster, Ready);
    assert_eq!(cluster.tick(), NOTHING);
    assert_eq!(cluster.obstacles(0), [""]);
}

#[test]
fn a_failed_fabric_is_critical_at_once() {
    let mut cluster = Cluster::new(1, 1);
    set_state(&mut cluster, Failed).error = Some(23);
    assert_eq!(cluster.tick(), ["n0 fabric_down"]);
    assert_eq!(cluster.findings()[0].evidence, "it failed with NVML's error 23");
    assert_eq!(cluster.obstacles(0), ["unhealthy fabric"]);
}

#[test]
fn a_fabric_that_has_not_started_counts_only_beside_switches() {
    let mut cluster = Cluster::new(1, 1);
    set_state(&mut cluster, NotStarted);
    assert_eq!(cluster.run(5 * MINUTE), NOTHING);
    assert_eq!(cluster.obstacles(0), [""]);
    cluster.agents[0].node.nvswitches = vec![address(200)];
    assert_eq!(cluster.tick(), ["n0 fabric_down"]);
}

#[test]
fn a_fabrics_health_is_the_findings() {
    for (health, obstacles) in
        [(Health::Ok, ""), (Health::Warning, ""), (Health::Critical, "unhealthy")]
    {
        let mut cluster = Cluster::new(1, 1);
        set_state(&mut cluster, Ready).set_health(health);
        assert_eq!(cluster.tick().len(), usize::from(health != Health::Ok));
        assert_eq!(cluster.obstacles(0), [obstacles]);
    }
}

/// One node, whose GPUs have these numbers of links up.
fn board(far_end: LinkEnd, counts: &[u32]) -> Cluster {
    let mut cluster = Cluster::new(1, counts.len() as u8);
    for (gpu, &count) in cluster.agents[0].gpus.iter_mut().zip(counts) {
        let link = PeerLink { kind: LinkKind::Nvlink.into(), ..PeerLink::default() };
        let up = PeerLink { active: true, count, far_end: far_end.into(), ..link.clone() };
        gpu.links = vec![up, PeerLink { count: 18 - count, ..link }];
        gpu.links.retain(|link| link.count > 0);
    }
    cluster
}

#[test]
fn a_gpu_is_held_against_its_board_unless_its_cards_are_bridged_in_pairs() {
    let mut cluster = board(LinkEnd::Switch, &[18, 18, 0, 18, 18, 18, 18, 18]);
    assert_eq!(cluster.tick(), ["n0 links_down"]);
    assert_eq!(cluster.findings()[0].evidence, "its board's other GPUs have 18");
    assert_eq!(board(LinkEnd::Switch, &[12; 8]).tick(), NOTHING);
    assert_eq!(board(LinkEnd::Gpu, &[12, 12, 12, 12, 0]).tick(), NOTHING);
}
