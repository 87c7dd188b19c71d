use gpuinv_proto::v1::{
    Changed, EventKind, ExpectRequest, LabelRequest, Resolution, ResolveRequest, RetireRequest,
    Selection,
};

use super::{expectations, labels, resolutions, retirement};
use crate::{
    error::RequestError,
    testing::{Agent, Cluster, gpu, matching, targets},
};

mod names;

const NOTHING: [&str; 0] = [];

fn label(
    cluster: &mut Cluster,
    selection: Option<Selection>,
    set: &[(&str, &str)],
    remove: &[&str],
) -> Result<Vec<String>, RequestError> {
    let request = LabelRequest {
        selection,
        set: set.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect(),
        remove: remove.iter().map(|&key| key.to_owned()).collect(),
        author: "ann".into(),
    };
    cluster.fixture.change(|draft| labels::label(draft, request)).map(|changed| changed.nodes)
}

fn expect(
    cluster: &mut Cluster,
    nodes: &str,
    gpus: Option<u32>,
) -> Result<Vec<String>, RequestError> {
    let request =
        ExpectRequest { nodes: vec![nodes.to_owned()], gpus_per_node: gpus, author: "ann".into() };
    cluster
        .fixture
        .change(|draft| expectations::expect(draft, request))
        .map(|changed| changed.nodes)
}

fn retire(cluster: &mut Cluster, target: &str) -> Result<Changed, RequestError> {
    let request = RetireRequest {
        selection: targets(&[target]),
        reason: "sold".into(),
        author: "ann".into(),
    };
    cluster.fixture.change(|draft| retirement::retire(draft, request))
}

fn is_retired(cluster: &Cluster, serial: &str) -> bool {
    cluster.fixture.fleet.ledger.cards_named(serial).next().unwrap().retired
}

#[test]
fn labels_are_set_and_removed_with_old_and_new_values_and_an_author() {
    let mut cluster = Cluster::joined(3, 1);
    assert_eq!(
        label(&mut cluster, targets(&["n[0-1]"]), &[("rack", "a")], &[]).unwrap(),
        ["n0", "n1"]
    );
    assert_eq!(label(&mut cluster, targets(&["n[1-2]"]), &[("rack", "a")], &[]).unwrap(), ["n2"]);
    label(&mut cluster, targets(&["n2"]), &[("rack", "b")], &[]).unwrap();
    let event = cluster.fixture.events.pop().unwrap();
    assert_eq!(
        [event.field(), event.old_value(), event.new_value(), event.author()],
        ["label.rack", "a", "b", "ann"]
    );
    assert_eq!(
        label(&mut cluster, matching("label.rack = a"), &[], &["rack"]).unwrap(),
        ["n0", "n1"]
    );
    assert!(cluster.fixture.fleet.ledger.node("n0").unwrap().labels.is_empty());
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn an_agents_label_can_be_overridden_but_not_removed() {
    let mut cluster = Cluster::new(1, 1);
    cluster.agents[0].node.labels.insert("rack".into(), "a".into());
    cluster.tick();
    for (set, remove, value) in [(&[("rack", "b")][..], &[][..], "b"), (&[], &["rack"], "a")] {
        label(&mut cluster, targets(&["n0"]), set, remove).unwrap();
        assert_eq!(cluster.fixture.fleet.ledger.node("n0").unwrap().labels["rack"], value);
    }
    let error = label(&mut cluster, targets(&["n0"]), &[], &["rack"]);
    assert!(matches!(error, Err(RequestError::Conflict(why)) if why.contains("from its agent")));
}

#[test]
fn a_refused_order_names_the_cause_and_writes_nothing() {
    let mut cluster = Cluster::joined(2, 1);
    let (before, rack) = (cluster.fixture.fleet.clone(), &[("rack", "a")]);
    let past = Some(Selection { at_ms: Some(1), ..targets(&["n0"]).unwrap() });
    for (error, cause) in [
        (label(&mut cluster, None, rack, &[]).err(), "name a target"),
        (label(&mut cluster, matching(" "), rack, &[]).err(), "name a target"),
        (label(&mut cluster, matching("stale"), rack, &[]).err(), "nothing matches"),
        (label(&mut cluster, targets(&["n0", "n7"]), rack, &[]).err(), "'n7' is no known node"),
        (label(&mut cluster, targets(&["n0"]), &[("a b", "c")], &[]).err(), "a label's key"),
        (label(&mut cluster, past, rack, &[]).err(), "the past"),
        (expect(&mut cluster, "n[1-", None).err(), "has no ']'"),
        (expect(&mut cluster, "a,b/c", None).err(), "'b/c' will not do"),
        (expect(&mut cluster, "a", Some(999)).err(), "at most 256 GPUs"),
        (retire(&mut cluster, "n0").err(), "n0 still reports"),
    ] {
        assert!(format!("{error:?}").contains(cause), "{error:?}");
    }
    assert_eq!(cluster.fixture.fleet, before);
}

#[test]
fn an_expected_node_is_a_finding_until_it_joins_with_all_its_gpus() {
    let mut cluster = Cluster::joined(1, 2);
    assert_eq!(expect(&mut cluster, "n[0-1]", Some(2)).unwrap(), ["n0", "n1"]);
    assert_eq!(expect(&mut cluster, "n[0-1]", Some(2)).unwrap(), NOTHING);
    assert_eq!(cluster.settle(), ["n1 node_absent"]);
    cluster.agents.push(Agent::new("n1", []));
    assert_eq!(cluster.tick(), ["n1 few_gpus"]);
    cluster.agents[1].gpus = vec![gpu(0, "a"), gpu(1, "b")];
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn a_declared_count_overrules_the_peers() {
    let mut cluster = Cluster::new(6, 2);
    cluster.agents[0].gpus.pop();
    assert_eq!(cluster.tick(), ["n0 few_gpus"]);
    expect(&mut cluster, "n0", Some(1)).unwrap();
    assert_eq!(cluster.fixture.findings(), NOTHING);
}

#[test]
fn a_retired_card_is_missed_by_no_rule_whether_it_leaves_before_or_after() {
    let mut cluster = Cluster::joined(8, 2);
    cluster.agents[0].gpus.pop();
    assert_eq!(cluster.tick(), ["n0 gpu_missing"]);
    assert_eq!(retire(&mut cluster, "S-0.1").unwrap().gpus, ["n0/0000:01:00.0"]);
    retire(&mut cluster, "n1/1").unwrap();
    let card = cluster.agents[1].gpus.pop();
    assert_eq!(cluster.settle(), NOTHING);
    assert!(cluster.fixture.slot("n0", 1).or(cluster.fixture.slot("n1", 1)).is_none());
    assert!(is_retired(&cluster, "S-0.1") && is_retired(&cluster, "S-1.1"));

    cluster.agents[1].gpus.extend(card);
    cluster.tick();
    assert!(!is_retired(&cluster, "S-1.1"));
}

#[test]
fn a_card_that_was_already_replaced_can_be_retired_once() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.agents[0].gpus[0] = gpu(0, "spare");
    cluster.tick();
    assert_eq!(retire(&mut cluster, "S-0.0").unwrap().gpus, ["H100 (S-0.0)"]);
    let event = cluster.fixture.events.pop().unwrap();
    assert_eq!(
        (event.kind(), event.serial(), &*event.summary),
        (EventKind::Retired, "S-0.0", "retired: sold")
    );
    assert!(is_retired(&cluster, "S-0.0") && !is_retired(&cluster, "S-spare"));
    assert_eq!(retire(&mut cluster, "S-0.0").unwrap().gpus, NOTHING);
}

#[test]
fn a_retired_node_takes_its_findings_along_and_leaves_its_cards_past() {
    let mut cluster = Cluster::joined(2, 1);
    expect(&mut cluster, "n2", None).unwrap();
    cluster.agents.pop();
    assert_eq!(cluster.settle(), ["n1 node_stale", "n2 node_absent"]);
    cluster.fixture.events.clear();
    assert_eq!(retire(&mut cluster, "n[1-2]").unwrap().nodes, ["n1", "n2"]);
    assert_eq!(cluster.settle(), NOTHING);
    assert_eq!(cluster.fixture.drain_events(), ["finding_closed", "retired"].repeat(2));
    let ledger = &cluster.fixture.fleet.ledger;
    assert_eq!(Vec::from_iter(ledger.nodes().map(|(name, _)| name)), ["n0"]);
    assert!(ledger.cards_named("S-1.0").next().unwrap().stays[0].until_ms.is_some());
}

#[test]
fn findings_are_resolved_by_rule_and_filter_but_never_all_by_accident() {
    let mut cluster = Cluster::joined(3, 1);
    for node in 0..3 {
        cluster.log_xid(node, 0, 119);
    }
    cluster.agents[0].status.clock_skew_s = Some(99);
    cluster.tick();
    let mut accept = |filter: &str, rules: &[&str]| {
        let request = ResolveRequest {
            selection: matching(filter),
            rules: rules.iter().map(|&rule| rule.to_owned()).collect(),
            resolution: Resolution::Accept.into(),
            ..ResolveRequest::default()
        };
        cluster
            .fixture
            .change(|draft| resolutions::resolve(draft, request))
            .map(|done| done.changed_count)
    };
    assert!(matches!(accept("", &[]), Err(RequestError::Invalid(_))));
    assert!(matches!(accept("", &["xids"]), Err(RequestError::Invalid(_))));
    assert_eq!(accept("node in n[0-1]", &["xid"]), Ok(2));
    assert_eq!(cluster.tick(), ["n0 clock_skew", "n2 xid"]);
}

#[test]
fn a_request_that_names_no_resolution_changes_nothing() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.log_xid(0, 0, 119);
    cluster.tick();
    cluster.resolve("n0", Resolution::Accept);
    let request = ResolveRequest { selection: targets(&["n0"]), ..ResolveRequest::default() };
    let answer = cluster.fixture.change(|draft| resolutions::resolve(draft, request));
    assert!(matches!(answer, Err(RequestError::Invalid(_))));
    assert_eq!(cluster.tick(), [""; 0]);
}

#[test]
fn findings_of_the_past_cannot_be_resolved() {
    let mut cluster = Cluster::joined(1, 1);
    let selection = targets(&["n0"]).map(|selection| Selection { at_ms: Some(1), ..selection });
    let resolution = Resolution::Accept.into();
    let request = ResolveRequest { selection, resolution, ..ResolveRequest::default() };
    let answer = cluster.fixture.change(|draft| resolutions::resolve(draft, request));
    assert_eq!(answer, Err(RequestError::Invalid("the past cannot be changed".to_owned())));
}
