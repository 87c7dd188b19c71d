//! Faults other than Xids, and cards whose faults keep returning.

use gpuinv_model::{
    Metric,
    time::{DAY, MINUTE},
};
use gpuinv_proto::v1::{FaultKind, Health, Resolution};

use super::NOTHING;
use crate::testing::{Agent, Cluster, gpu};

fn log(cluster: &mut Cluster, bus: u8, kind: FaultKind, code: u32) -> Vec<String> {
    cluster.log_xid(0, bus, code);
    cluster.agents[0].faults[0].set_kind(kind);
    cluster.tick()
}

#[test]
fn a_fault_that_the_gpu_survives_is_only_an_event() {
    use FaultKind::*;
    for (bus, kind, code, expected) in [
        (0, Reset, 0, None),
        (0, Hang, 0, None),
        (0, ResetFailed, 0, Some(("driver_fault", Health::Critical))),
        (0, Wedged, 0, Some(("driver_fault", Health::Critical))),
        (0, PcieUnrecovered, 0, Some(("driver_fault", Health::Warning))),
        (0, Xid, 167, Some(("xid", Health::Critical))),
        (0, Xid, 173, Some(("xid", Health::Critical))),
        (200, Sxid, 10006, Some(("sxid", Health::Critical))),
        (200, Sxid, 26007, Some(("sxid", Health::Warning))),
        (200, Sxid, 12028, None),
    ] {
        let mut cluster = Cluster::joined(1, 1);
        log(&mut cluster, bus, kind, code);
        let found = cluster.findings().first().map(|it| (it.rule.as_str(), it.severity()));
        assert_eq!(found, expected, "{kind:?} {code}");
        assert_eq!(cluster.fixture.drain_events()[0], "fault");
    }
}

#[test]
fn a_reset_that_works_ends_one_that_failed() {
    let mut cluster = Cluster::joined(1, 1);
    log(&mut cluster, 0, FaultKind::Reset, 0);
    assert_eq!(log(&mut cluster, 0, FaultKind::ResetFailed, 0), ["n0 driver_fault"]);
    assert_eq!(log(&mut cluster, 0, FaultKind::Reset, 0), NOTHING);
}

/// A card that logs an Xid so many times in each boot, and is then rebooted.
fn after_boots(code: u32, counts: &[usize], gap_ms: i64) -> Cluster {
    let mut cluster = Cluster::joined(1, 1);
    for &count in counts {
        (0..count).for_each(|_| drop(log(&mut cluster, 0, FaultKind::Xid, code)));
        cluster.fixture.now_ms += gap_ms;
        cluster.reboot(0);
        cluster.tick();
    }
    cluster
}

#[test]
fn three_boots_with_critical_faults_count_if_they_are_close() {
    assert_eq!(after_boots(79, &[1, 1, 1], DAY).run(5 * MINUTE), ["n0 repeated_faults"]);
    assert_eq!(after_boots(79, &[1, 0, 1, 40], DAY).run(5 * MINUTE), ["n0 repeated_faults"]);
    assert_eq!(after_boots(79, &[1, 40], DAY).run(5 * MINUTE), NOTHING);
    assert_eq!(after_boots(79, &[1, 1, 1], 20 * DAY).run(5 * MINUTE), NOTHING);
    assert_eq!(after_boots(31, &[1, 1, 1], DAY).tick(), NOTHING);
}

#[test]
fn such_a_card_stays_out_until_it_is_cleared_or_replaced() {
    let mut cluster = after_boots(79, &[1, 1, 1], DAY);
    cluster.resolve("n0", Resolution::Clear);
    assert_eq!(cluster.settle(), NOTHING);
    assert_eq!(log(&mut cluster, 0, FaultKind::Xid, 48), ["n0 repeated_faults", "n0 xid"]);
    cluster.fixture.now_ms += 400 * DAY;
    cluster.reboot(0);
    assert_eq!(cluster.settle(), ["n0 repeated_faults"]);
    assert_eq!(cluster.obstacles(0), ["unhealthy"]);
    cluster.agents[0].gpus[0] = gpu(0, "spare");
    assert_eq!(cluster.tick(), NOTHING);
    cluster.agents[0].gpus.push(gpu(1, "0.0"));
    assert_eq!(cluster.tick(), ["n0 repeated_faults"]);
}

#[test]
fn a_fault_that_is_never_logged_counts_too_unless_the_card_is_being_worked_on() {
    let faults: [fn(&mut Agent); 3] = [
        |agent| agent.readings[Metric::EccUncorrected] = Some(3),
        |agent| agent.readings[Metric::AerFatal] = Some(1),
        |agent| agent.gpus.clear(),
    ];
    for (fault, is_cordoned) in faults.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut cluster = Cluster::joined(1, 1);
        if is_cordoned {
            cluster.cordon("n0", None);
        }
        for boot in 1..=3 {
            fault(&mut cluster.agents[0]);
            cluster.tick();
            cluster.reboot(0);
            cluster.agents[0].gpus = vec![gpu(0, "0.0")];
            cluster.agents[0].readings =
                [(Metric::EccUncorrected, 0), (Metric::AerFatal, 0)].into_iter().collect();
            let expected =
                Vec::from_iter((boot == 3 && !is_cordoned).then_some("n0 repeated_faults"));
            assert_eq!(cluster.run(5 * MINUTE), expected);
        }
    }
}

#[test]
fn resets_that_work_at_the_second_try_do_not_add_up() {
    let mut cluster = Cluster::joined(1, 1);
    for _ in 0..3 {
        log(&mut cluster, 0, FaultKind::ResetFailed, 0);
        log(&mut cluster, 0, FaultKind::Reset, 0);
        cluster.reboot(0);
        cluster.tick();
    }
    assert_eq!(cluster.run(5 * MINUTE), NOTHING);
}

#[test]
fn a_new_name_ends_no_fault_of_the_same_boot() {
    let mut cluster = Cluster::new(1, 1);
    cluster.reboot(0);
    log(&mut cluster, 0, FaultKind::Xid, 79);
    log(&mut cluster, 200, FaultKind::Sxid, 10006);
    let old = cluster.agents.remove(0);
    cluster.agents.push(Agent::new("renamed", old.gpus));
    cluster.agents[0].node = old.node;
    let found = cluster.settle();
    assert!(["renamed xid", "renamed sxid"].iter().all(|it| found.contains(&it.to_string())));
}
