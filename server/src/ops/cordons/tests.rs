use gpuinv_model::time::SECOND;
use gpuinv_proto::v1::{Muting, Selection};

use super::*;
use crate::testing::*;

fn joined() -> (Fixture, Agent) {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    fixture.hear(&mut agent);
    (fixture, agent)
}

fn request(target: &str) -> CordonRequest {
    CordonRequest {
        until_verified: false,
        selection: targets(&[target]),
        reason: "fan".into(),
        author: "ann".into(),
        ttl_ms: None,
    }
}

/// For the whole node, and for another reason.
fn maintenance() -> CordonRequest {
    CordonRequest { reason: "firmware".into(), ..request("n") }
}

fn put(fixture: &mut Fixture, request: CordonRequest) -> Result<Changed, RequestError> {
    fixture.change(|draft| cordon(draft, request))
}

fn take_off(fixture: &mut Fixture, target: &str) -> Result<Changed, RequestError> {
    fixture.change(|draft| {
        uncordon(draft, UncordonRequest { selection: targets(&[target]), author: "bo".into() })
    })
}

fn cordoned(fixture: &Fixture) -> Vec<bool> {
    let node = fixture.fleet.view("n", fixture.now_ms).unwrap();
    node.slots().map(|slot| node.gpu_message(slot).cordon.is_some()).collect()
}

#[test]
fn a_cordon_keeps_its_reason_and_author_and_follows_its_card() {
    let (mut fixture, mut agent) = joined();
    assert_eq!(put(&mut fixture, request("n/0")).unwrap().gpus, ["n/0000:00:00.0"]);
    let given = fixture.fleet.ledger.card_cordon(fixture.slot("n", 0).unwrap().card).unwrap();
    assert_eq!((&*given.reason, &*given.author, given.since_ms), ("fan", "ann", fixture.now_ms));
    agent.gpus = vec![gpu(0, "new"), gpu(1, "b"), gpu(2, "a")];
    fixture.hear(&mut agent);
    assert_eq!(cordoned(&fixture), [false, false, true]);
}

#[test]
fn a_nodes_cordon_is_lifted_only_as_a_whole() {
    let (mut fixture, _) = joined();
    put(&mut fixture, request("n/0")).unwrap();
    assert_eq!(put(&mut fixture, maintenance()).unwrap().nodes, ["n"]);
    assert!(matches!(take_off(&mut fixture, "n/1"), Err(RequestError::Conflict(_))));
    assert_eq!(cordoned(&fixture), [true, true]);
    let lifted = take_off(&mut fixture, "n").unwrap();
    assert_eq!(cordoned(&fixture), [true, false]);
    assert_eq!(take_off(&mut fixture, "n").unwrap().revision, lifted.revision);
}

#[test]
fn a_cordon_ends_at_its_expiry() {
    for target in ["n", "n/0"] {
        let (mut fixture, _) = joined();
        put(&mut fixture, CordonRequest { ttl_ms: Some(5 * SECOND), ..request(target) }).unwrap();
        fixture.wait(5 * SECOND - 1);
        assert!(cordoned(&fixture)[0]);
        fixture.drain_events();
        fixture.wait(1);
        assert!(!cordoned(&fixture)[0]);
        assert_eq!(fixture.drain_events(), ["uncordoned"]);
    }
}

#[test]
fn findings_are_muted_where_the_cordon_stands() {
    let (mut fixture, mut agent) = joined();
    agent.gpus.iter_mut().for_each(|gpu| gpu.recovery_action = Some("reset".into()));
    fixture.hear(&mut agent);
    fixture.findings();
    let muted = |fixture: &Fixture| {
        let node = fixture.fleet.view("n", fixture.now_ms).unwrap();
        Vec::from_iter(
            node.state
                .findings
                .iter()
                .map(|record| node.finding(record).muting() == Muting::Cordoned),
        )
    };
    put(&mut fixture, request("n/1")).unwrap();
    assert_eq!(muted(&fixture), [false, true]);
    put(&mut fixture, maintenance()).unwrap();
    assert_eq!(muted(&fixture), [true, true]);
    take_off(&mut fixture, "n").unwrap();
    assert_eq!(muted(&fixture), [false, true]);
}

#[test]
fn a_bad_request_cordons_nothing() {
    let (mut fixture, _) = joined();
    for bad in [
        CordonRequest { reason: " ".into(), ..request("n") },
        CordonRequest { ttl_ms: Some(0), ..request("n") },
        CordonRequest { ttl_ms: Some(i64::MAX), ..request("n") },
        CordonRequest { selection: None, ..request("n") },
    ] {
        assert!(matches!(put(&mut fixture, bad), Err(RequestError::Invalid(_))));
    }
    assert!(matches!(put(&mut fixture, request("other")), Err(RequestError::NotFound(_))));
    assert_eq!(cordoned(&fixture), [false, false]);
}

#[test]
fn a_filter_lifts_the_cordons_of_nodes_and_of_gpus() {
    for cordoned_targets in [&["n/0"][..], &["n/0", "m"], &["n/0", "n"]] {
        let (mut fixture, _) = joined();
        fixture.hear(&mut Agent::new("m", [gpu(0, "c")]));
        cordoned_targets.iter().for_each(|it| drop(put(&mut fixture, request(it)).unwrap()));
        let changed = lift_chosen(&mut fixture, matching("cordoned"));
        assert_eq!(changed.nodes.len() + changed.gpus.len(), cordoned_targets.len());
        assert_eq!(cordoned(&fixture), [false, false]);
    }
}

#[test]
fn each_part_of_a_host_list_must_name_something_and_a_range_may_have_gaps() {
    let (mut fixture, _) = joined();
    fixture.hear(&mut Agent::new("m2", [gpu(0, "c")]));
    for (target, part) in [("n,typo", "'typo'"), ("n x[1-2]", "'x[1-2]'"), ("n,m2/1", "m2 has no")]
    {
        let error = put(&mut fixture, request(target)).unwrap_err();
        assert!(matches!(&error, RequestError::NotFound(why) if why.contains(part)), "{error}");
    }
    assert_eq!(cordoned(&fixture), [false, false]);
    assert_eq!(put(&mut fixture, request("n,m[1-3]")).unwrap().nodes, ["m2", "n"]);
}

#[test]
fn a_cordon_for_another_reason_never_ends_an_earlier_one_sooner() {
    let [for_ever, brief, long] = [None, Some(SECOND), Some(9 * SECOND)];
    for target in ["n", "n/0"] {
        for (old_ms, reason, ttl_ms, until_verified, is_kept) in [
            (for_ever, "firmware", brief, false, true),
            (for_ever, "firmware", for_ever, true, true),
            (long, "firmware", brief, false, true),
            (long, "firmware", for_ever, true, false),
            (brief, "firmware", long, false, false),
            (for_ever, "fan", brief, false, false),
            (for_ever, "fan", for_ever, true, false),
        ] {
            let (mut fixture, _) = joined();
            put(&mut fixture, CordonRequest { ttl_ms: old_ms, ..request(target) }).unwrap();
            let new =
                CordonRequest { reason: reason.into(), ttl_ms, until_verified, ..request(target) };
            let changed = put(&mut fixture, new).unwrap();
            assert_eq!(changed.kept_cordons.len(), usize::from(is_kept));
            let node = fixture.fleet.view("n", fixture.now_ms).unwrap();
            let cordon = node.cordon(Some(fixture.slot("n", 0).unwrap().card)).unwrap();
            let left_ms = cordon.expires_ms.map(|end_ms| end_ms - fixture.now_ms);
            let expected = if is_kept { (old_ms, false) } else { (ttl_ms, until_verified) };
            assert_eq!((left_ms, cordon.until_verified), expected);
        }
    }
}

fn lift_chosen(fixture: &mut Fixture, selection: Option<Selection>) -> Changed {
    let request = UncordonRequest { selection, author: String::new() };
    fixture.change(|draft| uncordon(draft, request)).unwrap()
}

#[test]
fn a_gpus_own_cordon_outlasts_its_nodes() {
    for until_verified in [false, true] {
        for node in [targets(&["n"]), matching("label.rack = a3")] {
            let (mut fixture, mut agent) = joined();
            agent.node.labels.insert("rack".into(), "a3".into());
            fixture.hear(&mut agent);
            put(&mut fixture, CordonRequest { until_verified, ..request("n/0") }).unwrap();
            let whole = CordonRequest { selection: node.clone(), ..maintenance() };
            assert_eq!(put(&mut fixture, whole).unwrap().nodes, ["n"]);
            for _ in 0..2 {
                let changed = lift_chosen(&mut fixture, node.clone());
                assert_eq!(changed.kept_cordons, ["n/0000:00:00.0"]);
                assert_eq!(cordoned(&fixture), [true, false]);
            }
            assert_eq!(take_off(&mut fixture, "n/0").unwrap().kept_cordons, [""; 0]);
            assert_eq!(cordoned(&fixture), [false, false]);
        }
    }
}

#[test]
fn a_filter_on_health_takes_the_node_only_if_all_its_gpus_match() {
    for (broken, nodes, gpus) in [(1, 0, 1), (2, 1, 0)] {
        let (mut fixture, mut agent) = joined();
        agent.gpus[..broken].iter_mut().for_each(|gpu| gpu.recovery_action = Some("reset".into()));
        fixture.hear(&mut agent);
        fixture.findings();
        let selection = matching("health = critical");
        let request = CordonRequest { selection: selection.clone(), ..request("") };
        let changed = put(&mut fixture, request).unwrap();
        assert_eq!((changed.nodes.len(), changed.gpus.len()), (nodes, gpus));
        assert_eq!(cordoned(&fixture), [true, broken == 2]);
        lift_chosen(&mut fixture, selection);
        assert_eq!(cordoned(&fixture), [false, false]);
    }
}

#[test]
fn a_gpu_is_uncordoned_with_its_node_only_if_it_is_named() {
    let (mut fixture, mut agent) = joined();
    agent.gpus[0].recovery_action = Some("reset".into());
    fixture.hear(&mut agent);
    fixture.findings();
    for (selection, left, kept) in [
        (matching("health = critical"), [true, false], &["n/0000:00:00.0"][..]),
        (targets(&["n", "n/0"]), [false, false], &[]),
        (targets(&["n/0"]), [true, true], &["n"]),
    ] {
        put(&mut fixture, maintenance()).unwrap();
        put(&mut fixture, request("n/0")).unwrap();
        assert_eq!(lift_chosen(&mut fixture, selection).kept_cordons, kept);
        assert_eq!(cordoned(&fixture), left);
    }
}

#[test]
fn uncordoning_a_node_lifts_a_gpus_cordon_that_is_not_apart_from_the_nodes() {
    let expired = CordonRequest { ttl_ms: Some(SECOND), ..maintenance() };
    for (of_node, stays) in [(None, false), (Some(request("n")), false), (Some(expired), true)] {
        let (mut fixture, _) = joined();
        put(&mut fixture, request("n/0")).unwrap();
        of_node.into_iter().for_each(|it| drop(put(&mut fixture, it).unwrap()));
        fixture.wait(SECOND);
        take_off(&mut fixture, "n").unwrap();
        assert_eq!(cordoned(&fixture), [stays, false]);
    }
}
