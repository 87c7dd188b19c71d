//! Cordons that wait for a pass, and the Xids that one clears.

use gpuinv_model::{
    diag::Test,
    time::{DAY, MINUTE},
};
use gpuinv_proto::v1::{
    CordonRequest,
    DiagLevel::{Burn, Full, Quick},
    DiagOutcome, RenameRequest, RetireRequest, UncordonRequest,
};

use super::NOTHING;
use crate::{
    ops::{cordons, rename, retirement},
    testing::{Cluster, gpu, targets},
};

fn hold(cluster: &mut Cluster, target: &str, ttl_ms: Option<i64>) {
    let request = CordonRequest {
        selection: targets(&[target]),
        reason: "repair".into(),
        until_verified: true,
        ttl_ms,
        ..CordonRequest::default()
    };
    cluster.fixture.change(|draft| cordons::cordon(draft, request)).unwrap();
}

fn held(target: &str) -> Cluster {
    let mut cluster = Cluster::joined(2, 2);
    hold(&mut cluster, target, None);
    cluster
}

/// Ticks, and says which of the first node's GPUs are cordoned then.
fn cordoned(cluster: &mut Cluster) -> Vec<bool> {
    cluster.tick();
    cluster.obstacles(0).iter().map(|obstacles| obstacles.contains("cordoned")).collect()
}

#[test]
fn only_a_clean_full_run_that_began_after_the_cordon_lifts_it() {
    let mut cluster = held("n0/0");
    cluster.test(0, 0, Full).0.start_ms -= 2000;
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Quick);
    cluster.test(0, 1, Full);
    assert_eq!(cordoned(&mut cluster), [true, false]);
    for outcome in [DiagOutcome::Skipped, DiagOutcome::Slow, DiagOutcome::Failed] {
        cluster.test(0, 0, Full).outcome(Test::Memory, outcome);
        assert_eq!(cordoned(&mut cluster), [true, false], "{outcome:?}");
    }
    cluster.test(0, 0, Full).speed(Test::Tensor, 50.0);
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Burn);
    assert_eq!(cordoned(&mut cluster), [false, false]);
    assert_eq!(cluster.fixture.drain_events().last().unwrap(), "uncordoned");
}

#[test]
fn a_plain_cordon_is_not_lifted_and_each_kind_replaces_the_other() {
    let mut cluster = held("n0/0");
    cluster.cordon("n0/0", None);
    cluster.cordon("n0/1", None);
    hold(&mut cluster, "n0/1", None);
    (0..2).for_each(|bus| _ = cluster.test(0, bus, Full));
    assert_eq!(cordoned(&mut cluster), [true, false]);
}

#[test]
fn a_node_waits_for_every_card_and_a_later_failure_takes_a_pass_back() {
    let mut cluster = held("n0");
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [true, true]);
    cluster.test(0, 0, Quick).outcome(Test::Compute, DiagOutcome::Failed);
    cluster.test(0, 1, Full);
    assert_eq!(cordoned(&mut cluster), [true, true]);
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [false, false]);
}

#[test]
fn a_replacement_is_held_until_it_passes_in_that_slot() {
    let mut cluster = held("n0/0");
    cluster.test(1, 0, Full);
    cluster.tick();
    // The slot is empty in between, and its old card passes elsewhere.
    let bad = cluster.agents[0].gpus.remove(0);
    cluster.tick();
    let spare = std::mem::replace(&mut cluster.agents[1].gpus[0], bad);
    cluster.tick();
    cluster.test(1, 0, Full);
    cluster.tick();
    cluster.agents[0].gpus.insert(0, spare);
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [false, false]);
}

#[test]
fn the_cordon_goes_along_to_a_new_address() {
    for card in ["spare", "0.0"] {
        let mut cluster = held("n0/0");
        cluster.agents[0].gpus[0] = gpu(9, card);
        assert_eq!(cordoned(&mut cluster), [false, true], "{card}");
        cluster.test(0, 9, Full);
        assert_eq!(cordoned(&mut cluster), [false, false]);
    }
}

#[test]
fn a_missing_card_does_not_pass_unless_it_is_retired() {
    let mut cluster = held("n0");
    cluster.test(0, 1, Full);
    cluster.tick();
    cluster.agents[0].gpus.pop();
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [true, true]);
    let request = RetireRequest { selection: targets(&["S-0.1"]), ..RetireRequest::default() };
    cluster.fixture.change(|draft| retirement::retire(draft, request)).unwrap();
    assert_eq!(cordoned(&mut cluster), [false]);
}

#[test]
fn a_node_that_has_lent_a_card_to_another_stays_held() {
    let mut cluster = held("n0");
    cluster.agents[0].gpus.pop();
    cluster.tick();
    cluster.agents[1].gpus.push(gpu(2, "0.1"));
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [true]);
}

#[test]
fn a_slots_cordon_can_be_lifted_or_expire_and_outlasts_a_new_name() {
    for target in ["n0/0", "S-0.0"] {
        let mut cluster = held("n0/0");
        let request = UncordonRequest { selection: targets(&[target]), ..Default::default() };
        cluster.fixture.change(|draft| cordons::uncordon(draft, request)).unwrap();
        assert_eq!(cordoned(&mut cluster), [false, false], "{target}");
    }
    let mut cluster = held("n0/0");
    hold(&mut cluster, "n0/1", Some(MINUTE));
    cluster.settle();
    assert_eq!(cordoned(&mut cluster), [true, false]);

    cluster.fixture.wait(MINUTE);
    let request =
        RenameRequest { old_name: "n0".into(), new_name: "new".into(), ..Default::default() };
    cluster.fixture.change(|draft| rename::rename(draft, request)).unwrap();
    cluster.agents[0] = crate::testing::Agent::new("new", [gpu(0, "0.0"), gpu(1, "0.1")]);
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [false, false]);
}

#[test]
fn a_full_pass_clears_only_an_earlier_xid_that_asked_for_a_reset() {
    for (code, level, is_cleared) in [(119, Full, true), (119, Quick, false), (79, Full, false)] {
        let mut cluster = Cluster::joined(1, 1);
        cluster.log_xid(0, 0, code);
        assert_eq!(cluster.tick(), ["n0 xid"]);
        cluster.test(0, 0, level);
        assert_eq!(cluster.tick().is_empty(), is_cleared, "{code} {level:?}");
        cluster.log_xid(0, 0, code);
        assert_eq!(cluster.tick(), ["n0 xid"]);
    }
}

#[test]
fn no_pass_clears_a_repeat_offender() {
    let mut cluster = Cluster::joined(1, 1);
    for boot in 1..=3 {
        cluster.fixture.now_ms += DAY;
        cluster.reboot(0);
        cluster.tick();
        cluster.log_xid(0, 0, 119);
        cluster.tick();
        cluster.test(0, 0, Full);
        let expected = if boot < 3 { &NOTHING[..] } else { &["n0 repeated_faults"] };
        assert_eq!(cluster.run(5 * MINUTE), expected);
    }
}

#[test]
fn neither_a_short_burn_nor_a_pass_under_a_standing_failure_lifts_it() {
    let mut cluster = held("n0/0");
    cluster.test(0, 0, Burn).0.burn_ms = 1000;
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Burn).outcome(Test::Memory, DiagOutcome::Slow);
    cluster.tick();
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Burn);
    assert_eq!(cordoned(&mut cluster), [false, false]);
}

#[test]
fn a_card_that_had_a_cordon_of_its_own_takes_it_along() {
    let mut cluster = Cluster::joined(2, 2);
    cluster.cordon("n1/0", None);
    hold(&mut cluster, "n1/0", None);
    cluster.agents[0].gpus[0] = cluster.agents[1].gpus.remove(0);
    cluster.tick();
    assert_eq!(cordoned(&mut cluster), [true, false]);
    cluster.test(0, 0, Full);
    assert_eq!(cordoned(&mut cluster), [false, false]);
}

#[test]
fn a_run_that_falls_short_clears_no_xid() {
    let mut cluster = Cluster::joined(1, 2);
    cluster.log_xid(0, 0, 119);
    cluster.test(0, 0, Full).speed(Test::Fp32, 20.0);
    cluster.test(0, 1, Full);
    assert_eq!(cluster.tick(), ["n0 xid"]);
}
