use gpuinv_model::{Metric, diag, time::MINUTE};
use gpuinv_proto::v1::{DiagOutcome, RenewLeaseRequest};

use super::*;
use crate::testing::{Cluster, address, split};

fn cluster(gpus: u8) -> Cluster {
    let mut cluster = Cluster::new(2, gpus);
    cluster.agents[0].node.allows_diag = true;
    cluster.tick();
    cluster
}

fn request(node: &str, buses: impl IntoIterator<Item = u8>) -> StartDiagRequest {
    StartDiagRequest {
        node: node.to_owned(),
        slots: buses.into_iter().map(address).collect(),
        level: DiagLevel::Full.into(),
        author: "ada".to_owned(),
        ..StartDiagRequest::default()
    }
}

fn ask(cluster: &mut Cluster, request: StartDiagRequest) -> StartDiagResponse {
    cluster.fixture.change(|draft| start(draft, request)).unwrap()
}

fn ordered(cluster: &Cluster, agent_run: u64) -> Option<Vec<String>> {
    Some(order(&cluster.fixture.fleet.ledger, "n0", agent_run)?.slots)
}

fn lease_count(cluster: &Cluster) -> usize {
    cluster.fixture.fleet.ledger.leases().count()
}

/// Starts tests whose lease will not expire.
fn start_and_hold(cluster: &mut Cluster) {
    let StartDiagResponse { lease_id, owner, .. } = ask(cluster, request("n0", [0]));
    let renewal =
        RenewLeaseRequest { id: lease_id.unwrap(), owner, ttl_ms: Some(2 * MAX_DURATION) };
    cluster.fixture.change(|draft| leases::renew(draft, renewal)).unwrap();
}

#[test]
fn cordoned_and_unhealthy_gpus_are_tested_and_those_in_use_are_not() {
    let mut cluster = cluster(6);
    cluster.cordon("n0", None);
    cluster.log_xid(0, 1, 119);
    cluster.agents[0].set(&address(2), Metric::MemoryUsed, 40 << 30);
    split(&mut cluster.agents[0].gpus[3], &[1]);
    cluster.agents[0].gpus.pop();
    cluster.tick();
    let claim =
        AcquireLeaseRequest { targets: vec!["n0/4".into()], ttl_ms: MINUTE, ..Default::default() };
    cluster.fixture.change(|draft| leases::acquire(draft, claim)).unwrap();

    let refusals = ask(&mut cluster, request("n0", 0..7)).refusals;
    assert_eq!(ordered(&cluster, 1).unwrap(), [address(0), address(1)]);
    let expected = ["in use", "MIG", "held by lease", "state is missing", "no such GPU"];
    assert_eq!(refusals.len(), expected.len());
    refusals.values().zip(expected).for_each(|(said, part)| assert!(said.contains(part), "{said}"));
}

#[test]
fn a_node_that_cannot_obey_is_refused_at_once() {
    let mut cluster = cluster(1);
    let refusal = |cluster: &mut Cluster, node| {
        let response = ask(cluster, request(node, [0]));
        assert_eq!((response.lease_id, lease_count(cluster)), (None, 0));
        response.refusals[&address(0)].clone()
    };
    assert!(refusal(&mut cluster, "n1").contains("--allow-diag"));
    cluster.agents[0].node.paused = true;
    cluster.tick();
    assert!(refusal(&mut cluster, "n0").contains("paused"));
    cluster.fixture.wait(MINUTE);
    assert!(refusal(&mut cluster, "n0").contains("stale"));
}

#[test]
fn a_wrong_request_is_an_error() {
    let mut cluster = cluster(1);
    let no_level = StartDiagRequest { level: 7, ..request("n0", [0]) };
    for wrong in [no_level, request("n0", []), request("n9", [0]), request("n0", [0; 257])] {
        assert!(cluster.fixture.change(|draft| start(draft, wrong)).is_err());
    }
    assert_eq!(lease_count(&cluster), 0);
}

#[test]
fn a_node_runs_one_request_at_a_time_and_a_repeat_is_no_second_one() {
    let mut cluster = cluster(2);
    let keyed = StartDiagRequest { idempotency_key: "k".into(), ..request("n0", [0, 0]) };
    assert_eq!(ask(&mut cluster, keyed.clone()), ask(&mut cluster, keyed));
    assert!(ask(&mut cluster, request("n0", [1])).refusals[&address(1)].contains("being tested"));
    assert_eq!(ordered(&cluster, 1).unwrap(), [address(0)]);
}

#[test]
fn only_its_own_nodes_results_end_the_lease() {
    let mut cluster = cluster(1);
    let claim =
        AcquireLeaseRequest { targets: vec!["n1".into()], ttl_ms: MINUTE, ..Default::default() };
    let job = cluster.fixture.change(|draft| leases::acquire(draft, claim)).unwrap();
    start_and_hold(&mut cluster);
    let tests = order(&cluster.fixture.fleet.ledger, "n0", 1).unwrap().lease_id;
    for (node, lease_id, left) in [(1, &tests, 2), (1, &job.id, 2), (0, &tests, 1)] {
        cluster.test(node, 0, DiagLevel::Full).0.lease_id = Some(lease_id.clone());
        cluster.tick();
        assert_eq!(lease_count(&cluster), left);
    }
    assert_eq!(ordered(&cluster, 1), None);
}

#[test]
fn the_order_ends_with_a_lease_that_is_not_renewed() {
    let mut cluster = cluster(1);
    ask(&mut cluster, request("n0", [0]));
    cluster.tick();
    assert!(ordered(&cluster, 1).is_some());
    cluster.tick();
    assert_eq!((ordered(&cluster, 1), lease_count(&cluster)), (None, 0));
}

#[test]
fn tests_that_will_never_report_are_skipped_and_a_new_run_of_the_agent_is_not_told() {
    type Lose = fn(&mut Cluster);
    let cases: [(Lose, &str); 3] = [
        (|cluster| cluster.fixture.wait(MINUTE), "its node became stale"),
        (|cluster| drop(cluster.run(MAX_DURATION + MINUTE)), "its agent never reported"),
        (
            |cluster| {
                cluster.agents[0].run = 2;
                cluster.tick();
            },
            "its agent was restarted",
        ),
    ];
    for (lose, reason) in cases {
        let mut cluster = cluster(1);
        start_and_hold(&mut cluster);
        assert_eq!(ordered(&cluster, 2), None);
        lose(&mut cluster);
        let run = cluster.fixture.events.iter().find_map(|it| it.diag_run.as_deref()).unwrap();
        assert_eq!(
            (diag::verdict(run), diag::reason(run)),
            (DiagOutcome::Skipped, Some(reason.into()))
        );
        assert_eq!((lease_count(&cluster), cluster.diag(0)), (0, vec!["unknown".into()]));
    }
}

#[test]
fn nobody_is_billed_for_tests() {
    let mut cluster = cluster(1);
    ask(&mut cluster, request("n0", [0]));
    let holder = &cluster.fixture.fleet.live.node("n0").unwrap().jobs[0].holder;
    assert_eq!([holder.user(), holder.account()], ["gpuinv-diag"; 2]);
}
