//! Whose history a run of the tests becomes, and which runs are refused.

use gpuinv_model::diag::Test;
use gpuinv_proto::v1::{Batch, DiagLevel::Quick, DiagOutcome::Failed, DiagRun, EventKind};

use crate::testing::{Cluster, gpu};

/// The serial of each card that has had a run.
fn tested(cluster: &Cluster) -> Vec<&str> {
    let runs = cluster.fixture.events.iter().filter(|event| event.kind() == EventKind::Diag);
    runs.map(|event| event.serial()).collect()
}

#[test]
fn a_run_of_a_card_that_was_swapped_since_never_lands_on_the_new_one() {
    for (has_uuid, expected) in [(true, &["S-0.0"][..]), (false, &[])] {
        let mut cluster = Cluster::joined(1, 1);
        let run = cluster.test(0, 0, Quick).outcome(Test::Memory, Failed).0;
        run.uuid.take_if(|_| !has_uuid);
        cluster.agents[0].gpus[0] = gpu(0, "spare");
        assert_eq!(cluster.tick(), [""; 0]);
        assert_eq!((cluster.diag(0), &*tested(&cluster)), (vec!["unknown".into()], expected));
    }
}

#[test]
fn a_run_without_a_uuid_goes_to_the_card_that_was_in_the_slot() {
    let mut cluster = Cluster::joined(1, 2);
    cluster.test(0, 1, Quick).0.uuid = None;
    cluster.tick();
    assert_eq!(tested(&cluster), ["S-0.1"]);
}

#[test]
fn a_node_cannot_report_on_another_nodes_card() {
    let mut cluster = Cluster::joined(2, 1);
    cluster.test(0, 0, Quick).outcome(Test::Memory, Failed).0.uuid = Some("GPU-1.0".into());
    assert_eq!(cluster.tick(), [""; 0]);
    assert_eq!(tested(&cluster), [""; 0]);
}

#[test]
fn a_run_counts_once_also_if_it_comes_late() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.test(0, 0, Quick).outcome(Test::Memory, Failed);
    let held = cluster.agents[0].batch([cluster.fixture.now_ms + 3000]);
    assert_eq!(cluster.tick(), [""; 0]);
    for late in [true, true, false] {
        cluster.fixture.deliver("n0", Batch { late, ..held.clone() });
    }
    assert_eq!(cluster.tick(), ["n0 diag_failed"]);
    assert_eq!(tested(&cluster), ["S-0.0"]);
}

#[test]
fn a_run_that_breaks_a_limit_is_refused() {
    type Spoil = fn(&mut DiagRun);
    let cases: [(Spoil, &str); 8] = [
        (|run| run.level = 9, "no known level"),
        (|run| run.slot = "a/b".into(), "names no slot"),
        (|run| run.results[0].test = "mining".into(), "unknown"),
        (|run| run.results.push(run.results[0].clone()), "twice"),
        (|run| run.results[2].value = Some(f64::NAN), "cannot have been measured"),
        (|run| run.results[2].value = Some(-1.0), "cannot have been measured"),
        (|run| run.results[0].detail = Some("x".repeat(401)), "the limit is 400"),
        (|run| run.uuid = Some("x".repeat(2000)), "the limit is 1024"),
    ];
    for (spoil, expected) in cases {
        let mut cluster = Cluster::joined(1, 1);
        spoil(cluster.test(0, 0, Quick).0);
        let batch = cluster.agents[0].batch([cluster.fixture.now_ms + 1]);
        let refusals = cluster.fixture.deliver("n0", batch);
        assert!(refusals[0].contains(expected), "{refusals:?}");
        assert_eq!(tested(&cluster), [""; 0]);
    }
}

#[test]
fn absurd_times_are_brought_within_bounds() {
    let mut cluster = Cluster::joined(1, 1);
    for (start_ms, end_ms) in [(i64::MIN, i64::MAX), (i64::MAX, i64::MIN)] {
        let run = cluster.test(0, 0, gpuinv_proto::v1::DiagLevel::Burn).0;
        (run.start_ms, run.end_ms) = (start_ms, end_ms);
        cluster.tick();
        let last_ms = cluster.fixture.fleet.ledger.card_diag(1).unwrap().last_ms;
        assert_eq!(last_ms, cluster.fixture.now_ms);
    }
}
