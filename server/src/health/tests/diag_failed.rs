//! Cards that fail their tests, and what ends that.

use gpuinv_model::{
    diag::Test,
    time::{DAY, HOUR, MINUTE},
};
use gpuinv_proto::v1::{
    DiagLevel::{self, Burn, Full, Quick},
    DiagOutcome::{Failed, Passed, Skipped, Unsupported},
    Resolution,
};

use super::NOTHING;
use crate::testing::{Cluster, gpu};

const FAILED: [&str; 1] = ["n0 diag_failed"];

fn failed_at(level: DiagLevel) -> Cluster {
    let mut cluster = Cluster::joined(1, 1);
    cluster.test(0, 0, level).outcome(Test::Compute, Failed).outcome(Test::Memory, Skipped);
    assert_eq!(cluster.tick(), FAILED);
    cluster
}

#[test]
fn a_failure_ends_only_with_a_full_pass_that_is_as_thorough() {
    for failed in [Quick, Full, Burn] {
        for passed in [Quick, Full, Burn] {
            let mut cluster = failed_at(failed);
            cluster.test(0, 0, passed);
            let is_ended = passed >= failed.max(Full);
            assert_eq!(cluster.tick().is_empty(), is_ended, "{failed:?} {passed:?}");
            assert_eq!(cluster.diag(0), [if is_ended { "passed" } else { "failed" }]);
        }
    }
}

#[test]
fn a_later_quick_failure_does_not_let_a_quick_pass_end_a_full_one() {
    let mut cluster = failed_at(Full);
    cluster.test(0, 0, Quick).outcome(Test::Fp32, Failed);
    cluster.tick();
    cluster.test(0, 0, Quick);
    assert_eq!(cluster.tick(), FAILED);
}

#[test]
fn a_short_burn_does_not_make_good_a_long_one() {
    let mut cluster = Cluster::joined(1, 1);
    let mut burn = |length_ms, has_failed| {
        let run = cluster.test(0, 0, Burn);
        run.0.burn_ms = length_ms;
        if has_failed {
            run.outcome(Test::Compute, Failed);
        }
        cluster.run(MINUTE);
        cluster.diag(0)
    };
    assert_eq!(burn(1_800_000, true), ["failed"]);
    assert_eq!(burn(600_000, false), ["failed"]);
    assert_eq!(burn(1_800_000, false), ["passed"]);
    assert_eq!(burn(1000, true), ["failed"]);
    assert_eq!(burn(1000, false), ["failed"]);
    assert_eq!(burn(60_000, false), ["passed"]);
}

#[test]
fn a_card_that_fails_only_now_and_then_stays_out_after_the_third_time() {
    let mut cluster = Cluster::joined(1, 1);
    for expected in [&[][..], &[], &["n0 repeated_faults"]] {
        for outcome in [Failed, Failed, Passed] {
            cluster.test(0, 0, Full).outcome(Test::Compute, outcome);
            cluster.tick();
        }
        assert_eq!(cluster.run(5 * MINUTE), expected);
    }
}

#[test]
fn skipped_tests_neither_pass_a_card_nor_fail_it() {
    let mut cluster = Cluster::joined(1, 2);
    cluster.test(0, 0, Full).outcome(Test::Memory, Skipped);
    cluster.test(0, 1, Full).outcome(Test::Tensor, Unsupported);
    assert_eq!(cluster.tick(), NOTHING);
    assert_eq!(cluster.diag(0), ["unknown", "passed"]);
    assert_eq!(cluster.fixture.drain_events(), ["diag", "diag"]);

    let mut cluster = failed_at(Quick);
    let before = cluster.fixture.fleet.ledger.card_diag(1).cloned();
    cluster.test(0, 0, Full).outcome(Test::Fp64, Skipped);
    assert_eq!(cluster.tick(), FAILED);
    assert_eq!(cluster.fixture.fleet.ledger.card_diag(1), before.as_ref());
}

#[test]
fn it_outlasts_a_reboot_and_follows_the_card() {
    let mut cluster = failed_at(Quick);
    cluster.reboot(0);
    assert_eq!(cluster.settle(), FAILED);
    assert_eq!(cluster.obstacles(0), ["unhealthy"]);
    cluster.agents[0].gpus[0] = gpu(0, "spare");
    assert_eq!(cluster.tick(), NOTHING);
    cluster.agents[0].gpus.push(gpu(1, "0.0"));
    assert_eq!(cluster.tick(), FAILED);
    assert_eq!(cluster.diag(0), ["unknown", "failed"]);
}

#[test]
fn resolving_it_lasts_until_the_next_failure() {
    for resolution in [Resolution::Clear, Resolution::Accept] {
        let mut cluster = failed_at(Full);
        cluster.resolve("n0", resolution);
        cluster.test(0, 0, Quick);
        assert_eq!(cluster.settle(), NOTHING);
        cluster.test(0, 0, Quick).outcome(Test::Memory, Failed);
        assert_eq!(cluster.tick(), FAILED);
    }
}

#[test]
fn a_run_that_comes_late_counts_by_its_own_time() {
    let late = |cluster: &mut Cluster, level, outcome| {
        let run = cluster.test(0, 0, level).outcome(Test::Compute, outcome);
        run.0.start_ms -= HOUR;
        run.0.end_ms -= HOUR;
        cluster.tick()
    };
    assert_eq!(late(&mut failed_at(Quick), Full, Passed), FAILED);
    let mut cluster = Cluster::joined(1, 1);
    cluster.test(0, 0, Full);
    cluster.tick();
    assert_eq!(late(&mut cluster, Quick, Failed), NOTHING);
    assert_eq!(late(&mut cluster, Burn, Failed), FAILED);
}

#[test]
fn a_failure_that_a_wrong_clock_dated_in_the_future_can_still_end() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.fixture.set_clock(300 * DAY);
    cluster.test(0, 0, Quick).outcome(Test::Compute, Failed);
    cluster.tick();
    cluster.fixture.set_clock(0);
    cluster.test(0, 0, Full);
    cluster.tick();
    assert_eq!(cluster.diag(0), ["passed"]);
}
