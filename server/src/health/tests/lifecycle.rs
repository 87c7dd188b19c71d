//! Findings that come and go, are resolved, or lie under a cordon.

use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{Muting, Resolution};

use super::{NOTHING, set_driver};
use crate::testing::Cluster;

fn skew(cluster: &mut Cluster, seconds: i64) -> Vec<String> {
    cluster.agents[0].status.clock_skew_s = Some(seconds);
    cluster.tick()
}

/// The openings and closings since the last call that no cordon mutes.
fn alerts(cluster: &mut Cluster) -> Vec<String> {
    let events = &mut cluster.fixture.events;
    events.retain(|event| {
        event.finding.as_ref().is_some_and(|finding| finding.muting() == Muting::Unspecified)
    });
    cluster.fixture.drain_events()
}

#[test]
fn a_trouble_that_comes_and_goes_stays_open_until_it_is_calm() {
    let mut cluster = Cluster::joined(1, 1);
    for seconds in [31, 29].repeat(30) {
        skew(&mut cluster, seconds);
    }
    assert_eq!(alerts(&mut cluster), ["finding_opened", "finding_closed", "finding_opened"]);
    assert_eq!(cluster.run(MINUTE), ["n0 clock_skew"]);
    assert_eq!(cluster.run(MINUTE), NOTHING);
    cluster.run(10 * MINUTE);
    assert!(cluster.fixture.fleet.ledger.node("n0").unwrap().findings.is_empty());
}

#[test]
fn a_lasting_trouble_writes_nothing_more() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.agents[0].readings[Metric::Throttle] = Some(0x40);
    cluster.agents[0].readings[Metric::EccUncorrected] = Some(1);
    skew(&mut cluster, 500);
    assert_eq!(cluster.settle().len(), 3);
    let revision = cluster.fixture.fleet.ledger.revision;
    cluster.run(5 * MINUTE);
    assert_eq!(cluster.fixture.fleet.ledger.revision, revision);
}

#[test]
fn a_cleared_finding_returns_with_new_evidence_only() {
    let mut cluster = Cluster::joined(1, 1);
    for errors in [1, 2] {
        cluster.log_xid(0, 0, 119);
        cluster.agents[0].readings[Metric::EccUncorrected] = Some(errors);
        assert_eq!(cluster.tick(), ["n0 ecc_uncorrected", "n0 xid"]);
        assert_eq!(cluster.resolve("n0/0", Resolution::Clear).changed_count, 2);
        assert_eq!(cluster.settle(), NOTHING);
    }
}

#[test]
fn what_is_still_true_cannot_be_cleared() {
    let mut cluster = Cluster::joined(1, 1);
    skew(&mut cluster, 99);
    let response = cluster.resolve("n0", Resolution::Clear);
    assert_eq!((response.changed_count, response.still_true_count), (0, 1));
    assert_eq!(cluster.tick(), ["n0 clock_skew"]);
}

#[test]
fn what_is_accepted_stays_so_until_it_is_another_trouble_or_is_undone() {
    let mut cluster = Cluster::joined(6, 1);
    let install = |cluster: &mut Cluster, version| {
        set_driver(&mut cluster.agents[0], version);
        cluster.tick()
    };
    assert_eq!(install(&mut cluster, "570.1"), ["n0 driver_differs"]);
    cluster.resolve("n0", Resolution::Accept);
    for version in ["570.1", "550.90", "570.1"] {
        assert_eq!(install(&mut cluster, version), NOTHING);
    }
    assert_eq!(install(&mut cluster, "535.1"), ["n0 driver_differs"]);
    cluster.resolve("n0", Resolution::Accept);
    alerts(&mut cluster);
    assert_eq!(cluster.resolve("n0", Resolution::Undo).changed_count, 1);
    assert_eq!(cluster.tick(), ["n0 driver_differs"]);
    assert_eq!(alerts(&mut cluster), ["finding_opened"]);
}

#[test]
fn a_replacement_starts_clean() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.log_xid(0, 0, 48);
    assert_eq!(cluster.tick(), ["n0 xid"]);
    cluster.agents[0].gpus[0] = crate::testing::gpu(0, "spare");
    assert_eq!(cluster.tick(), NOTHING);
    assert_eq!(alerts(&mut cluster), ["finding_opened", "finding_closed"]);
}

#[test]
fn what_is_mended_under_a_cordon_is_told_to_be_over() {
    let mut cluster = Cluster::joined(1, 1);
    skew(&mut cluster, 99);
    cluster.cordon("n0", None);
    cluster.tick();
    skew(&mut cluster, 0);
    assert_eq!(alerts(&mut cluster), ["finding_opened", "finding_closed"]);
}

#[test]
fn what_begins_under_a_cordon_is_told_only_if_it_outlasts_it() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.cordon("n0", Some(MINUTE));
    skew(&mut cluster, 99);
    cluster.agents[0].gpus.clear();
    skew(&mut cluster, 0);
    assert_eq!(alerts(&mut cluster), NOTHING);
    assert_eq!(cluster.settle(), ["n0 gpu_missing"]);
    assert_eq!(alerts(&mut cluster), ["finding_opened"]);
}
