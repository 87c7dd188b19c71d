use gpuinv_model::time::SECOND;
use gpuinv_proto::v1::Muting;

use super::*;
use crate::fleet::testing::*;

fn joined() -> (Bench, Agent) {
    let (mut bench, mut agent) = (Bench::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    bench.hear(&mut agent);
    (bench, agent)
}

fn request(target: &str) -> CordonRequest {
    CordonRequest {
        selection: targets(&[target]),
        reason: "fan".into(),
        author: "ann".into(),
        ttl_ms: None,
    }
}

fn put(bench: &mut Bench, request: CordonRequest) -> Result<Changed, Refusal> {
    bench.change(|draft| cordon(draft, request))
}

fn take_off(bench: &mut Bench, target: &str) -> Result<Changed, Refusal> {
    bench.change(|draft| {
        uncordon(draft, UncordonRequest { selection: targets(&[target]), author: "bo".into() })
    })
}

fn cordoned(bench: &Bench) -> Vec<bool> {
    let node = bench.fleet.view("n", bench.now_ms).unwrap();
    node.slots().map(|slot| node.gpu_message(slot).cordon.is_some()).collect()
}

#[test]
fn a_cordon_keeps_its_reason_and_author_and_follows_its_card() {
    let (mut bench, mut agent) = joined();
    assert_eq!(put(&mut bench, request("n/0")).unwrap().gpus, ["n/0000:00:00.0"]);
    let given = bench.fleet.ledger.card_cordon(bench.slot("n", 0).unwrap().card).unwrap();
    assert_eq!((&*given.reason, &*given.author, given.since_ms), ("fan", "ann", bench.now_ms));
    agent.gpus = vec![gpu(0, "new"), gpu(1, "b"), gpu(2, "a")];
    bench.hear(&mut agent);
    assert_eq!(cordoned(&bench), [false, false, true]);
}

#[test]
fn a_nodes_cordon_is_lifted_only_as_a_whole_and_takes_its_cards_along() {
    let (mut bench, _) = joined();
    put(&mut bench, request("n/0")).unwrap();
    assert_eq!(put(&mut bench, request("n")).unwrap().nodes, ["n"]);
    assert!(matches!(take_off(&mut bench, "n/1"), Err(Refusal::Conflict(_))));
    assert_eq!(cordoned(&bench), [true, true]);
    let lifted = take_off(&mut bench, "n").unwrap();
    assert_eq!(cordoned(&bench), [false, false]);
    assert_eq!(take_off(&mut bench, "n").unwrap().revision, lifted.revision);
}

#[test]
fn a_cordon_ends_at_its_expiry() {
    for target in ["n", "n/0"] {
        let (mut bench, _) = joined();
        put(&mut bench, CordonRequest { ttl_ms: Some(5 * SECOND), ..request(target) }).unwrap();
        bench.wait(5 * SECOND - 1);
        assert!(cordoned(&bench)[0]);
        bench.news();
        bench.wait(1);
        assert!(!cordoned(&bench)[0]);
        assert_eq!(bench.news(), ["uncordoned"]);
    }
}

#[test]
fn findings_are_muted_where_the_cordon_stands() {
    let (mut bench, mut agent) = joined();
    agent.gpus.iter_mut().for_each(|gpu| gpu.recovery_action = Some("reset".into()));
    bench.hear(&mut agent);
    bench.findings();
    let muted = |bench: &Bench| {
        let node = bench.fleet.view("n", bench.now_ms).unwrap();
        Vec::from_iter(
            node.state
                .findings
                .iter()
                .map(|record| node.finding(record).muting() == Muting::Cordoned),
        )
    };
    put(&mut bench, request("n/1")).unwrap();
    assert_eq!(muted(&bench), [false, true]);
    put(&mut bench, request("n")).unwrap();
    assert_eq!(muted(&bench), [true, true]);
    take_off(&mut bench, "n").unwrap();
    assert_eq!(muted(&bench), [false, false]);
}

#[test]
fn a_bad_request_cordons_nothing() {
    let (mut bench, _) = joined();
    for bad in [
        CordonRequest { reason: " ".into(), ..request("n") },
        CordonRequest { ttl_ms: Some(0), ..request("n") },
        CordonRequest { ttl_ms: Some(i64::MAX), ..request("n") },
        CordonRequest { selection: None, ..request("n") },
    ] {
        assert!(matches!(put(&mut bench, bad), Err(Refusal::Malformed(_))));
    }
    assert!(matches!(put(&mut bench, request("other")), Err(Refusal::NotFound(_))));
    assert_eq!(cordoned(&bench), [false, false]);
}
