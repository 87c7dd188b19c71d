use gpuinv_model::time::HOUR;
use gpuinv_proto::v1::{Demand, Partition};

use super::*;
use crate::testing::*;

const TTL: i64 = 10 * SECOND;

fn joined() -> (Fixture, Agent) {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    fixture.hear(&mut agent);
    (fixture, agent)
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

fn ask(fixture: &mut Fixture, request: AcquireLeaseRequest) -> Result<v1::Lease, RequestError> {
    fixture.change(|draft| acquire(draft, request))
}

fn extend(
    fixture: &mut Fixture,
    id: &str,
    owner: &str,
    ttl_ms: Option<i64>,
) -> Result<v1::Lease, RequestError> {
    fixture.change(|draft| {
        let lease = renew(draft, RenewLeaseRequest { id: id.into(), owner: owner.into(), ttl_ms })?;
        Ok(message(draft.fleet(), &lease, draft.now_ms))
    })
}

fn give_up(fixture: &mut Fixture, id: &str, owner: &str, force: bool) -> Result<u64, RequestError> {
    fixture.change(|draft| {
        release(draft, ReleaseLeaseRequest { id: id.into(), owner: owner.into(), force })
    })
}

fn count(fixture: &Fixture) -> usize {
    fixture.fleet.ledger.leases().count()
}

#[test]
fn a_gpu_has_one_holder_and_each_later_one_a_higher_revision() {
    let (mut fixture, _) = joined();
    let [first, second] = ["ann", "bo"].map(|owner| ask(&mut fixture, one_gpu(owner)).unwrap());
    assert_ne!(first.allotments[0].uuids, second.allotments[0].uuids);
    assert!(matches!(ask(&mut fixture, one_gpu("cy")), Err(RequestError::NothingFits(_))));
    let ended = give_up(&mut fixture, &first.id, "ann", false).unwrap();
    let third = ask(&mut fixture, one_gpu("cy")).unwrap();
    assert_eq!(third.allotments[0].uuids, first.allotments[0].uuids);
    assert!(first.revision < ended && ended < third.revision);
}

#[test]
fn a_key_gives_its_owner_the_same_lease_while_that_holds() {
    let (mut fixture, _) = joined();
    let keyed = |owner| AcquireLeaseRequest { idempotency_key: "job".into(), ..one_gpu(owner) };
    let [first, other] = ["ann", "bo"].map(|owner| ask(&mut fixture, keyed(owner)).unwrap());
    assert_ne!(first.id, other.id);
    fixture.wait(SECOND);
    assert_eq!(ask(&mut fixture, keyed("ann")).unwrap(), first);
    let changed = AcquireLeaseRequest { ttl_ms: HOUR, ..keyed("ann") };
    assert!(matches!(ask(&mut fixture, changed), Err(RequestError::Conflict(_))));
    give_up(&mut fixture, &first.id, "ann", false).unwrap();
    assert_ne!(ask(&mut fixture, keyed("ann")).unwrap().id, first.id);
}

#[test]
fn a_claim_takes_all_or_nothing_and_yields_only_to_a_lease() {
    let (mut fixture, mut agent) = joined();
    agent.gpus[0].recovery_action = Some("reset".into());
    fixture.hear(&mut agent);
    fixture.findings();
    let lease = ask(&mut fixture, named(&["n/0", "GPU-a", "S-a"])).unwrap();
    assert_eq!(lease.allotments[0].uuids, ["GPU-a"]);
    assert_eq!(
        ask(&mut fixture, named(&["n"])),
        Err(RequestError::NothingFits(format!(
            "n/0000:00:00.0 is held by lease {} of ann",
            lease.id
        )))
    );
    assert!(matches!(ask(&mut fixture, named(&["n/1", "n/7"])), Err(RequestError::NotFound(_))));
    assert_eq!(count(&fixture), 1);
}

#[test]
fn a_mig_device_conflicts_with_itself_and_its_gpu_but_not_its_neighbour() {
    let (mut fixture, mut agent) = joined();
    for gpu in &mut agent.gpus {
        let device = |index| Partition {
            index,
            uuid: Some(format!("MIG-{}{index}", gpu.index())),
            ..Partition::default()
        };
        (gpu.partitions, gpu.mig_enabled) = (vec![device(0), device(1)], Some(true));
    }
    fixture.hear(&mut agent);
    let mut uuids = |targets| {
        ask(&mut fixture, named(targets)).map(|mut lease| lease.allotments.remove(0).uuids)
    };
    assert_eq!(uuids(&["mig-00"]).unwrap(), ["MIG-00"]);
    assert_eq!(uuids(&["MIG-10", "n/1"]).unwrap(), ["GPU-b"]);
    for taken in [&["MIG-00"], &["n/0"], &["MIG-11"]] {
        assert!(matches!(uuids(taken), Err(RequestError::NothingFits(_))), "{taken:?}");
    }
    assert_eq!(uuids(&["MIG-01"]).unwrap(), ["MIG-01"]);
    assert!(matches!(uuids(&["MIG-99"]), Err(RequestError::NotFound(_))));
}

#[test]
fn only_the_owner_renews_or_releases_unless_forced() {
    let (mut fixture, _) = joined();
    let id = ask(&mut fixture, one_gpu("ann")).unwrap().id;
    assert!(matches!(extend(&mut fixture, &id, "bo", None), Err(RequestError::Forbidden(_))));
    assert!(matches!(give_up(&mut fixture, &id, "bo", false), Err(RequestError::Forbidden(_))));
    give_up(&mut fixture, &id, "bo", true).unwrap();
    assert_eq!(fixture.events.last().unwrap().author(), "bo");
    assert!(matches!(give_up(&mut fixture, &id, "ann", false), Err(RequestError::NotFound(_))));
}

#[test]
fn a_renewal_moves_the_expiry_and_takes_no_revision() {
    let (mut fixture, _) = joined();
    let lease = ask(&mut fixture, one_gpu("ann")).unwrap();
    fixture.wait(TTL - 1);
    assert_eq!(
        extend(&mut fixture, &lease.id, "ann", Some(HOUR)).unwrap().expires_ms,
        fixture.now_ms + HOUR
    );
    assert_eq!(
        extend(&mut fixture, &lease.id, "ann", None).unwrap().expires_ms,
        fixture.now_ms + TTL
    );
    fixture.wait(TTL - 1);
    assert_eq!((count(&fixture), fixture.fleet.ledger.revision), (1, lease.revision));
    fixture.wait(1);
    assert!(matches!(extend(&mut fixture, &lease.id, "ann", None), Err(RequestError::NotFound(_))));
    assert!(fixture.fleet.live.node("n").unwrap().renewals.is_empty());
}

#[test]
fn a_lease_stays_with_its_card_and_leaves_a_replacement_free() {
    let (mut fixture, mut agent) = joined();
    let id = ask(&mut fixture, named(&["n"])).unwrap().id;
    agent.gpus[0] = gpu(0, "new");
    fixture.hear(&mut agent);
    assert_eq!(extend(&mut fixture, &id, "ann", None).unwrap().allotments[0].uuids, ["GPU-b"]);
    assert_eq!(ask(&mut fixture, one_gpu("bo")).unwrap().allotments[0].uuids, ["GPU-new"]);
}

#[test]
fn a_bad_request_leases_nothing() {
    let (mut fixture, _) = joined();
    for bad in [
        AcquireLeaseRequest { ttl_ms: 0, ..one_gpu("ann") },
        AcquireLeaseRequest { ttl_ms: i64::MAX, ..one_gpu("ann") },
        AcquireLeaseRequest { note: "x".repeat(100_000), ..one_gpu("ann") },
        AcquireLeaseRequest { targets: vec!["n".into()], ..one_gpu("ann") },
        named(&[]),
    ] {
        assert!(matches!(ask(&mut fixture, bad), Err(RequestError::Invalid(_))));
    }
    assert!(ask(&mut fixture, named(&[""])).is_err());
    assert_eq!(count(&fixture), 0);
}

#[test]
fn what_was_chosen_on_a_snapshot_is_granted_only_while_it_is_free() {
    let spoilers: [fn(&mut Fixture); 2] = [
        |fixture| drop(ask(fixture, named(&["n/0"])).unwrap()),
        |fixture| fixture.now_ms += 4 * INTERVAL,
    ];
    for spoil in spoilers {
        let (mut fixture, _) = joined();
        let holds = fixture.change(|draft| choose(draft, &one_gpu("bo"), &Reserved::default()));
        spoil(&mut fixture);
        assert_eq!(fixture.change(|draft| grant(draft, one_gpu("bo"), holds.unwrap())), Ok(None));
    }
}
