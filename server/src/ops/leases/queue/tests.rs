use gpuinv_proto::v1::{Demand, Partition, ReleaseLeaseRequest};

use super::*;
use crate::{
    ops::leases::{acquire, release},
    testing::*,
};

fn demand(gpus: u32, filter: &str) -> AcquireLeaseRequest {
    let demand = Demand { gpus_per_node: gpus, filter: filter.into(), ..Demand::default() };
    AcquireLeaseRequest { demand: Some(demand), ttl_ms: 3_600_000, ..Default::default() }
}

fn named(target: &str) -> AcquireLeaseRequest {
    AcquireLeaseRequest { demand: None, targets: vec![target.into()], ..demand(0, "") }
}

fn take(cluster: &mut Cluster, target: &str) -> String {
    cluster.fixture.change(|draft| acquire(draft, named(target))).unwrap().id
}

fn queue_of(requests: impl IntoIterator<Item = AcquireLeaseRequest>) -> Vec<Waiter> {
    let waiter = |(since_ms, request): (i64, _)| Waiter {
        request: Arc::new(AcquireLeaseRequest { idempotency_key: since_ms.to_string(), ..request }),
        since_ms,
        is_remote: false,
        status: WaitStatus::default(),
    };
    (0..).zip(requests).map(waiter).collect()
}

/// Brings the queue up to date, and tells whose turn it is.
fn turns(cluster: &mut Cluster, queue: &mut [Waiter]) -> Vec<bool> {
    let outlooks = cluster.fixture.change(|draft| assess(draft, queue));
    for (waiter, status) in queue.iter_mut().zip(outlooks) {
        waiter.status = status.unwrap();
    }
    queue.iter().map(|waiter| waiter.status.reason.is_none()).collect()
}

fn try_now(
    cluster: &mut Cluster,
    queue: &[Waiter],
    request: &AcquireLeaseRequest,
) -> Result<Vec<Hold>, RequestError> {
    cluster.fixture.change(|draft| choose(draft, request, &reserved_before(queue, request)))
}

#[test]
fn small_jobs_do_not_overtake_a_large_one_whether_they_wait_or_not() {
    let mut cluster = Cluster::joined(1, 4);
    let id = take(&mut cluster, "n0/0");
    let mut queue = queue_of([4, 1, 1, 1, 1, 1].map(|gpus| demand(gpus, "")));
    assert_eq!(turns(&mut cluster, &mut queue), [false; 6]);
    let why = "nothing fits: 4 match; 3 reserved for earlier requests, 1 leased; \
               the best node has 0 of the 1 needed";
    assert_eq!(
        try_now(&mut cluster, &queue, &demand(1, "")),
        Err(RequestError::NothingFits(why.into()))
    );

    let request = ReleaseLeaseRequest { id, ..ReleaseLeaseRequest::default() };
    cluster.fixture.change(|draft| release(draft, request)).unwrap();
    // The GPU that has come free is reserved even before the queue is looked at again.
    assert!(try_now(&mut cluster, &queue, &demand(1, "")).is_err());
    assert_eq!(try_now(&mut cluster, &queue, &queue[0].request).unwrap().len(), 4);
    assert_eq!(turns(&mut cluster, &mut queue), [true, false, false, false, false, false]);
    assert_eq!(turns(&mut cluster, &mut queue[1..]), [true, true, true, true, false]);
}

#[test]
fn a_waiter_holds_back_no_gpu_that_it_could_not_use() {
    let mut cluster = Cluster::joined(3, 2);
    take(&mut cluster, "n0/0");
    cluster.cordon("n1/0", None);
    let mut queue = queue_of([
        demand(2, "node in n[0-1]"),
        demand(1, "temp < 0"),
        demand(1, "node = n0"),
        demand(1, "node = n1"),
        demand(2, ""),
    ]);
    assert_eq!(turns(&mut cluster, &mut queue), [false, false, false, true, true]);
}

#[test]
fn a_filter_on_what_jobs_change_still_reserves() {
    let mut cluster = Cluster::joined(1, 2);
    take(&mut cluster, "n0/0");
    let mut queue = queue_of([demand(2, "available and not leased"), demand(1, "")]);
    assert_eq!(turns(&mut cluster, &mut queue), [false, false]);
}

#[test]
fn named_gpus_wait_their_turn_only_if_they_wait() {
    let mut cluster = Cluster::joined(1, 2);
    take(&mut cluster, "n0/0");
    let mut queue = queue_of([named("n0"), named("n0/1"), demand(1, "")]);
    assert_eq!(turns(&mut cluster, &mut queue), [false; 3]);
    assert!(try_now(&mut cluster, &queue, &named("n0/1")).is_ok());
}

#[test]
fn a_waiter_for_mig_devices_leaves_those_of_other_profiles() {
    let mut cluster = Cluster::new(1, 1);
    let device = |(index, profile): (u32, &str)| Partition {
        index,
        uuid: Some(format!("MIG-{index}")),
        profile: Some(profile.into()),
        ..Partition::default()
    };
    let gpu = &mut cluster.agents[0].gpus[0];
    gpu.partitions = (0..).zip(["2g", "2g", "1g"]).map(device).collect();
    gpu.mig_enabled = Some(true);
    cluster.agents[0].readings[gpuinv_model::Metric::ProcessCount] = Some(0);
    cluster.tick();
    take(&mut cluster, "MIG-0");
    let mut queue = queue_of([(2, "2g"), (1, "2g"), (1, "1g")].map(|(gpus, profile)| {
        let mut request = demand(gpus, "");
        request.demand.as_mut().unwrap().mig_profile = profile.into();
        request
    }));
    assert_eq!(turns(&mut cluster, &mut queue), [false, false, true]);
}

#[test]
fn what_can_never_fit_is_refused_and_what_a_repair_would_let_fit_waits() {
    let mut cluster = Cluster::joined(2, 4);
    cluster.cordon("n[0-1]", None);
    let mut error = |request| {
        cluster.fixture.change(|draft| assess(draft, &queue_of([request]))).remove(0).err()
    };
    let why = "this can never fit: 8 match; the best node has 4 of the 8 needed";
    assert_eq!(error(demand(8, "")), Some(RequestError::NothingFits(why.into())));
    let mut three_nodes = demand(1, "");
    three_nodes.demand.as_mut().unwrap().node_count = 3;
    for never in [three_nodes, demand(1, "model ~ a100 and temp < 70"), demand(2, "index = 0")] {
        assert!(matches!(error(never), Some(RequestError::NothingFits(_))));
    }
    for later in ["", "not cordoned", "temp < 30", "not (temp > 30 or model ~ a100)"] {
        assert_eq!(error(demand(4, later)), None, "{later}");
    }
    assert!(matches!(error(demand(1, "(")), Some(RequestError::Invalid(_))));
    assert!(matches!(error(named("n9")), Some(RequestError::NotFound(_))));
}

#[test]
fn the_waiters_of_all_servers_form_one_queue() {
    let mut all = queue_of([1, 2, 3].map(|gpus| demand(gpus, "")));
    let local = all.split_off(1);
    all.push(local[1].clone());
    all.iter_mut().for_each(|waiter| waiter.is_remote = true);
    let merged = merge(local, all);
    let places = Vec::from_iter(merged.iter().map(|waiter| (waiter.since_ms, waiter.is_remote)));
    assert_eq!(places, [(0, true), (1, false), (2, false)]);
}
