//! Cards that are slow in their tests, and those that only look so.

use gpuinv_model::diag::{self, Test};
use gpuinv_proto::v1::{
    DiagLevel::{self, Full, Quick},
    DiagOutcome, DiagSpeed,
};

use super::NOTHING;
use crate::{health::SpeedNorms, testing::Cluster};

const SLOW: [&str; 1] = ["n0 diag_slow"];

/// Tests every GPU, with this speed in `test` for each node and bus.
fn round_of(cluster: &mut Cluster, test: Test, speed: impl Fn(usize, u8) -> f64) -> Vec<String> {
    for node in 0..cluster.agents.len() {
        for bus in 0..cluster.agents[node].gpus.len() as u8 {
            cluster.test(node, bus, Quick).speed(test, speed(node, bus));
        }
    }
    cluster.tick()
}

/// All but the first GPU have the speed 100.
fn round(cluster: &mut Cluster, first: f64) -> Vec<String> {
    round_of(cluster, Test::Fp32, |node, bus| if (node, bus) == (0, 0) { first } else { 100.0 })
}

fn test_first(cluster: &mut Cluster, level: DiagLevel, speed: f64) -> Vec<String> {
    cluster.test(0, 0, level).speed(Test::Fp32, speed);
    cluster.tick()
}

fn speeds_of_first(cluster: &Cluster) -> Vec<DiagSpeed> {
    SpeedNorms::collect(&cluster.fixture.fleet.ledger).judge(cluster.fixture.slot("n0", 0).unwrap())
}

#[test]
fn it_takes_two_runs_below_siblings_or_peers_and_one_good_run_ends_it() {
    for (nodes, gpus, whose) in [(1, 2, "its siblings"), (3, 1, "its peers")] {
        let mut cluster = Cluster::joined(nodes, gpus);
        assert_eq!(round(&mut cluster, 89.0), NOTHING);
        assert_eq!(round(&mut cluster, 88.0), SLOW);
        let evidence =
            format!("fp32 is 88 TFLOP/s, and was over 10% below {whose} in two quick runs");
        assert_eq!(cluster.findings()[0].evidence, evidence);
        assert_eq!((&*cluster.diag(0)[0], &*cluster.obstacles(0)[0]), ("slow", ""));
        assert_eq!(round(&mut cluster, 99.0), NOTHING);
        assert_eq!(cluster.diag(0)[0], "passed");
    }
}

#[test]
fn a_small_shortfall_or_one_bad_run_at_a_time_is_no_finding() {
    let mut cluster = Cluster::joined(3, 2);
    for speed in [91.0, 91.0, 50.0, 100.0, 50.0, 100.0] {
        assert_eq!(round(&mut cluster, speed), NOTHING);
    }
}

#[test]
fn a_card_is_judged_by_peers_that_are_tested_after_it() {
    let mut cluster = Cluster::joined(3, 1);
    test_first(&mut cluster, Quick, 50.0);
    assert!(speeds_of_first(&cluster).iter().all(|speed| diag::references(speed).count() == 0));
    assert_eq!(test_first(&mut cluster, Quick, 50.0), NOTHING);
    cluster.test(1, 0, Quick);
    cluster.test(2, 0, Quick);
    assert_eq!(cluster.tick(), SLOW);
}

#[test]
fn a_whole_fleet_that_slows_together_is_found_and_stays_so() {
    let mut cluster = Cluster::joined(3, 2);
    round_of(&mut cluster, Test::Fp32, |_, _| 100.0);
    assert_eq!(round_of(&mut cluster, Test::Fp32, |_, _| 80.0), NOTHING);
    for _ in 0..20 {
        assert_eq!(round_of(&mut cluster, Test::Fp32, |_, _| 80.0).len(), 6);
    }
    assert!(cluster.findings()[0].evidence.contains("its own best"));
}

#[test]
fn one_freak_high_value_makes_nothing_slow_for_long() {
    for (nodes, gpus, speeds) in [
        (1, 1, [100.0, 150.0, 100.0, 100.0]),
        (1, 2, [100.0, 100.0, 150.0, 100.0]),
        (3, 2, [150.0, 100.0, 100.0, 100.0]),
    ] {
        let mut cluster = Cluster::joined(nodes, gpus);
        for speed in speeds {
            assert_eq!(round(&mut cluster, speed), NOTHING, "{speeds:?}");
        }
    }
    // At first, a lone card's first speed cannot be told from a freak.
    let mut cluster = Cluster::joined(1, 1);
    let found = [150.0, 100.0, 100.0, 100.0, 100.0, 100.0].map(|it| round(&mut cluster, it).len());
    assert_eq!(found, [0, 0, 1, 1, 1, 0]);
}

#[test]
fn a_best_that_two_runs_reached_is_never_forgotten() {
    let mut cluster = Cluster::joined(1, 1);
    [100.0, 99.0, 80.0].iter().for_each(|&speed| assert_eq!(round(&mut cluster, speed), NOTHING));
    (0..20).for_each(|_| assert_eq!(round(&mut cluster, 80.0), SLOW));
}

#[test]
fn another_model_power_limit_or_level_is_not_compared() {
    let mut cluster = Cluster::joined(3, 2);
    (0..2).for_each(|_| drop(round(&mut cluster, 100.0)));
    for _ in 0..2 {
        assert_eq!(test_first(&mut cluster, Full, 70.0), NOTHING);
    }
    for limit_mw in (0..20).map(|step| 400_000 + step / 2) {
        cluster.test(0, 0, Quick).speed(Test::Fp32, 60.0).0.power_limit_mw = Some(limit_mw);
        assert_eq!(cluster.tick(), NOTHING);
    }
    assert_eq!(cluster.fixture.fleet.ledger.card_diag(1).unwrap().series.len(), 5);

    let mut cluster = Cluster::new(3, 2);
    cluster.agents[0].gpus[0].model = Some("H100 PCIe".into());
    cluster.tick();
    (0..2).for_each(|_| assert_eq!(round(&mut cluster, 70.0), NOTHING));
}

#[test]
fn a_full_run_ends_what_quick_runs_found_and_not_the_reverse() {
    for (found_by, then, expected) in [(Quick, Full, 0), (Full, Quick, 1)] {
        let mut cluster = Cluster::joined(1, 1);
        let found =
            [100.0, 70.0, 70.0].map(|speed| test_first(&mut cluster, found_by, speed).len());
        assert_eq!(found, [0, 0, 1]);
        assert_eq!(test_first(&mut cluster, then, 100.0).len(), expected);
    }
}

#[test]
fn copies_may_vary_more_and_belong_to_their_host() {
    let copy = |cluster: &mut Cluster, first| {
        let speed = |node, _| if node == 0 { first } else { 100.0 };
        round_of(cluster, Test::HostToDevice, speed);
        round_of(cluster, Test::HostToDevice, speed)
    };
    let mut cluster = Cluster::joined(3, 1);
    assert_eq!(copy(&mut cluster, 80.0), NOTHING);
    assert_eq!(copy(&mut cluster, 50.0), SLOW);

    let mut cluster = Cluster::new(3, 1);
    cluster.agents[0].node.product = Some("An older server".into());
    cluster.tick();
    assert_eq!(copy(&mut cluster, 50.0), NOTHING);
    let [first, second, _] = &mut cluster.agents[..] else { unreachable!() };
    std::mem::swap(&mut first.gpus, &mut second.gpus);
    cluster.settle();
    assert_eq!(copy(&mut cluster, 50.0), NOTHING);
}

#[test]
fn what_the_node_calls_slow_counts_at_once() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.test(0, 0, Full).outcome(Test::Memory, DiagOutcome::Slow);
    assert_eq!(cluster.tick(), SLOW);
    assert_eq!(test_first(&mut cluster, Quick, 100.0), SLOW);
    assert_eq!(test_first(&mut cluster, Full, 100.0), NOTHING);
}

#[test]
fn a_full_run_with_nothing_to_compare_ends_a_shortfall_only_by_making_it_up() {
    let mut cluster = Cluster::joined(3, 1);
    round(&mut cluster, 70.0);
    assert_eq!(round(&mut cluster, 70.0), SLOW);
    for _ in 0..2 {
        assert_eq!(test_first(&mut cluster, Full, 72.0), SLOW);
    }
    assert_eq!(test_first(&mut cluster, Full, 99.0), NOTHING);
}

#[test]
fn a_full_run_that_is_as_slow_ends_nothing() {
    let mut cluster = Cluster::joined(1, 2);
    round(&mut cluster, 70.0);
    assert_eq!(round(&mut cluster, 70.0), SLOW);
    cluster.test(0, 1, Full);
    assert_eq!(test_first(&mut cluster, Full, 70.0), SLOW);
}
