use gpuinv_model::time::HOUR;
use gpuinv_proto::v1::{Demand, Partition};

use super::*;
use crate::fleet::testing::*;

const TTL: i64 = 10 * SECOND;

fn joined() -> (Bench, Agent) {
    let (mut bench, mut agent) = (Bench::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    bench.hear(&mut agent);
    (bench, agent)
}

fn one_gpu(owner: &str) -> AcquireLeaseRequest {
    let demand = Some(Demand { gpus_per_node: 1, ..Demand::default() });
    AcquireLeaseRequest {
        demand,
        ttl_ms: TTL,
        owner: owner.into(),
        ..AcquireLeaseRequest::default()
    }
}

fn named(targets: &[&str]) -> AcquireLeaseRequest {
    let targets = targets.iter().map(|&target| target.to_owned()).collect();
    AcquireLeaseRequest { demand: None, targets, ..one_gpu("ann") }
}

fn ask(bench: &mut Bench, request: AcquireLeaseRequest) -> Result<v1::Lease, Refusal> {
    bench.change(|draft| acquire(draft, request))
}

fn extend(
    bench: &mut Bench,
    id: &str,
    owner: &str,
    ttl_ms: Option<i64>,
) -> Result<v1::Lease, Refusal> {
    bench.change(|draft| {
        let lease = renew(draft, RenewLeaseRequest { id: id.into(), owner: owner.into(), ttl_ms })?;
        Ok(message(draft.fleet(), &lease, draft.now_ms))
    })
}

fn give_up(bench: &mut Bench, id: &str, owner: &str, force: bool) -> Result<u64, Refusal> {
    bench.change(|draft| {
        release(draft, ReleaseLeaseRequest { id: id.into(), owner: owner.into(), force })
    })
}

fn count(bench: &Bench) -> usize {
    bench.fleet.ledger.leases().count()
}

#[test]
fn a_gpu_has_one_holder_and_each_later_one_a_higher_revision() {
    let (mut bench, _) = joined();
    let [first, second] = ["ann", "bo"].map(|owner| ask(&mut bench, one_gpu(owner)).unwrap());
    assert_ne!(first.allotments[0].uuids, second.allotments[0].uuids);
    assert!(matches!(ask(&mut bench, one_gpu("cy")), Err(Refusal::NothingFits(_))));
    let ended = give_up(&mut bench, &first.id, "ann", false).unwrap();
    let third = ask(&mut bench, one_gpu("cy")).unwrap();
    assert_eq!(third.allotments[0].uuids, first.allotments[0].uuids);
    assert!(first.revision < ended && ended < third.revision);
}

#[test]
fn a_key_gives_its_owner_the_same_lease_while_that_holds() {
    let (mut bench, _) = joined();
    let keyed = |owner| AcquireLeaseRequest { idempotency_key: "job".into(), ..one_gpu(owner) };
    let [first, other] = ["ann", "bo"].map(|owner| ask(&mut bench, keyed(owner)).unwrap());
    assert_ne!(first.id, other.id);
    bench.wait(SECOND);
    assert_eq!(ask(&mut bench, keyed("ann")).unwrap(), first);
    let changed = AcquireLeaseRequest { ttl_ms: HOUR, ..keyed("ann") };
    assert!(matches!(ask(&mut bench, changed), Err(Refusal::Conflict(_))));
    give_up(&mut bench, &first.id, "ann", false).unwrap();
    assert_ne!(ask(&mut bench, keyed("ann")).unwrap().id, first.id);
}

#[test]
fn a_claim_takes_all_or_nothing_and_yields_only_to_a_lease() {
    let (mut bench, mut agent) = joined();
    agent.gpus[0].recovery_action = Some("reset".into());
    bench.hear(&mut agent);
    bench.findings();
    let lease = ask(&mut bench, named(&["n/0", "GPU-a", "S-a"])).unwrap();
    assert_eq!(lease.allotments[0].uuids, ["GPU-a"]);
    assert_eq!(
        ask(&mut bench, named(&["n"])),
        Err(Refusal::NothingFits(format!("n/0000:00:00.0 is held by lease {} of ann", lease.id)))
    );
    assert!(matches!(ask(&mut bench, named(&["n/1", "n/7"])), Err(Refusal::NotFound(_))));
    assert_eq!(count(&bench), 1);
}

#[test]
fn a_mig_device_conflicts_with_itself_and_its_gpu_but_not_its_neighbour() {
    let (mut bench, mut agent) = joined();
    for gpu in &mut agent.gpus {
        let device = |index| Partition {
            index,
            uuid: Some(format!("MIG-{}{index}", gpu.index())),
            ..Partition::default()
        };
        (gpu.partitions, gpu.mig_enabled) = (vec![device(0), device(1)], Some(true));
    }
    bench.hear(&mut agent);
    let mut uuids =
        |targets| ask(&mut bench, named(targets)).map(|mut lease| lease.allotments.remove(0).uuids);
    assert_eq!(uuids(&["mig-00"]).unwrap(), ["MIG-00"]);
    assert_eq!(uuids(&["MIG-10", "n/1"]).unwrap(), ["GPU-b"]);
    for taken in [&["MIG-00"], &["n/0"], &["MIG-11"]] {
        assert!(matches!(uuids(taken), Err(Refusal::NothingFits(_))), "{taken:?}");
    }
    assert_eq!(uuids(&["MIG-01"]).unwrap(), ["MIG-01"]);
    assert!(matches!(uuids(&["MIG-99"]), Err(Refusal::NotFound(_))));
}

#[test]
fn only_the_owner_renews_or_releases_unless_forced() {
    let (mut bench, _) = joined();
    let id = ask(&mut bench, one_gpu("ann")).unwrap().id;
    assert!(matches!(extend(&mut bench, &id, "bo", None), Err(Refusal::Forbidden(_))));
    assert!(matches!(give_up(&mut bench, &id, "bo", false), Err(Refusal::Forbidden(_))));
    give_up(&mut bench, &id, "bo", true).unwrap();
    assert_eq!(bench.events.last().unwrap().author(), "bo");
    assert!(matches!(give_up(&mut bench, &id, "ann", false), Err(Refusal::NotFound(_))));
}

#[test]
fn a_renewal_moves_the_expiry_and_takes_no_revision() {
    let (mut bench, _) = joined();
    let lease = ask(&mut bench, one_gpu("ann")).unwrap();
    bench.wait(TTL - 1);
    assert_eq!(
        extend(&mut bench, &lease.id, "ann", Some(HOUR)).unwrap().expires_ms,
        bench.now_ms + HOUR
    );
    assert_eq!(extend(&mut bench, &lease.id, "ann", None).unwrap().expires_ms, bench.now_ms + TTL);
    bench.wait(TTL - 1);
    assert_eq!((count(&bench), bench.fleet.ledger.revision), (1, lease.revision));
    bench.wait(1);
    assert!(matches!(extend(&mut bench, &lease.id, "ann", None), Err(Refusal::NotFound(_))));
    assert!(bench.fleet.live.node("n").unwrap().renewals.is_empty());
}

#[test]
fn a_lease_stays_with_its_card_and_leaves_a_replacement_free() {
    let (mut bench, mut agent) = joined();
    let id = ask(&mut bench, named(&["n"])).unwrap().id;
    agent.gpus[0] = gpu(0, "new");
    bench.hear(&mut agent);
    assert_eq!(extend(&mut bench, &id, "ann", None).unwrap().allotments[0].uuids, ["GPU-b"]);
    assert_eq!(ask(&mut bench, one_gpu("bo")).unwrap().allotments[0].uuids, ["GPU-new"]);
}

#[test]
fn a_bad_request_leases_nothing() {
    let (mut bench, _) = joined();
    for bad in [
        AcquireLeaseRequest { ttl_ms: 0, ..one_gpu("ann") },
        AcquireLeaseRequest { ttl_ms: i64::MAX, ..one_gpu("ann") },
        AcquireLeaseRequest { note: "x".repeat(100_000), ..one_gpu("ann") },
        AcquireLeaseRequest { targets: vec!["n".into()], ..one_gpu("ann") },
        named(&[]),
    ] {
        assert!(matches!(ask(&mut bench, bad), Err(Refusal::Malformed(_))));
    }
    assert!(ask(&mut bench, named(&[""])).is_err());
    assert_eq!(count(&bench), 0);
}

#[test]
fn what_was_chosen_on_a_snapshot_is_granted_only_while_it_is_free() {
    let spoilers: [fn(&mut Bench); 2] =
        [|bench| drop(ask(bench, named(&["n/0"])).unwrap()), |bench| bench.now_ms += 4 * INTERVAL];
    for spoil in spoilers {
        let (mut bench, _) = joined();
        let holds = bench.change(|draft| choose(draft, &one_gpu("bo"), &Reserved::default()));
        spoil(&mut bench);
        assert_eq!(bench.change(|draft| grant(draft, one_gpu("bo"), holds.unwrap())), Ok(None));
    }
}
