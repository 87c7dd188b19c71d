//! Names in any spelling, renaming, labels of cards, and what retiring leaves.

use gpuinv_model::time::{MINUTE, SECOND};
use gpuinv_proto::v1::{AcquireLeaseRequest, CordonRequest, Obstacle, RenameRequest, Subject};
use prost::Message;

use super::*;
use crate::{
    ingest::{
        batch::{self, Sender},
        name_conflicts,
    },
    ops::{cordons, leases, rename},
    policy::Policy,
    query::Selected,
    testing::{Fixture, sender},
};

fn selected(fixture: &Fixture, selection: Option<Selection>) -> Result<Vec<String>, RequestError> {
    let selected =
        Selected::resolve(&fixture.fleet, &selection.unwrap(), Subject::Gpus, fixture.now_ms)?;
    Ok(selected.parts().map(|(name, _)| name.to_owned()).collect())
}

fn serials(fixture: &Fixture, filter: &str) -> Vec<String> {
    let selected = Selected::resolve(
        &fixture.fleet,
        &matching(filter).unwrap(),
        Subject::Gpus,
        fixture.now_ms,
    )
    .unwrap();
    selected
        .gpus(&fixture.fleet, fixture.now_ms)
        .map(|(_, slot)| slot.facts.serial().to_owned())
        .collect()
}

fn of_nodes(names: &[&str]) -> Cluster {
    let mut cluster = Cluster::joined(0, 0);
    for name in names {
        cluster.fixture.hear(&mut Agent::new(name, [gpu(0, name), gpu(1, &format!("{name}+"))]));
    }
    cluster
}

fn rename(fixture: &mut Fixture, old: &str, new: &str) -> Result<Changed, RequestError> {
    let request =
        RenameRequest { old_name: old.into(), new_name: new.into(), author: "ann".into() };
    fixture.change(|draft| rename::rename(draft, request))
}

fn nodes(fixture: &Fixture) -> Vec<&str> {
    fixture.fleet.ledger.nodes().map(|(name, _)| name).collect()
}

#[test]
fn targets_filters_and_expect_agree_on_which_node_a_name_means() {
    let mut cluster = of_nodes(&["gpu02", "gpu01.a", "gpu01.b"]);
    for typed in ["GPU02", "gpu02.hpc.example.org", "GPU[02-03]"] {
        assert_eq!(selected(&cluster.fixture, targets(&[typed])).unwrap(), ["gpu02"]);
        assert_eq!(
            selected(&cluster.fixture, targets(&[&format!("{typed}/1")])).unwrap(),
            ["gpu02"]
        );
        assert_eq!(
            selected(&cluster.fixture, matching(&format!("node = {typed}"))).unwrap(),
            ["gpu02"]
        );
    }
    assert_eq!(expect(&mut cluster, "GPU02,gpu02.example.org", Some(2)).unwrap(), ["gpu02"]);
    let ambiguous = RequestError::Invalid(
        "'gpu01' could be gpu01.a or gpu01.b; write the one that you mean".into(),
    );
    assert_eq!(selected(&cluster.fixture, targets(&["gpu01"])).unwrap_err(), ambiguous);
    assert_eq!(expect(&mut cluster, "gpu01", None).unwrap_err(), ambiguous);
}

#[test]
fn a_node_that_was_expected_under_another_spelling_gets_that_declaration() {
    let mut cluster = of_nodes(&[]);
    expect(&mut cluster, "GPU02.example.org,gpu01.a,gpu01.b", Some(4)).unwrap();
    let fixture = &mut cluster.fixture;
    for name in ["gpu01", "gpu02"] {
        fixture.hear(&mut Agent::new(name, [gpu(0, name)]));
    }
    fixture.wait(SECOND);
    assert_eq!(nodes(fixture), ["gpu01", "gpu01.a", "gpu01.b", "gpu02"]);
    assert_eq!(fixture.fleet.ledger.node("gpu02").unwrap().expected_gpus(), Some(4));
}

#[test]
fn two_nodes_that_differ_only_in_case_stay_two_and_are_a_finding() {
    let mut fixture = of_nodes(&["GPU01", "gpu01"]).fixture;
    for name in ["GPU01", "gpu01"] {
        assert_eq!(selected(&fixture, targets(&[name])).unwrap(), [name]);
        assert_eq!(selected(&fixture, matching(&format!("node = {name}"))).unwrap(), [name]);
    }
    let mut findings = fixture.findings();
    findings.retain(|finding| finding.ends_with("name_conflict"));
    assert_eq!(findings.len(), 2);
}

#[test]
fn a_refused_agent_is_a_finding_only_if_the_node_is_heard_meanwhile() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", []));
    fixture.hear(&mut agent);
    let refuse = |fixture: &mut Fixture| {
        fixture.now_ms += SECOND;
        fixture.change(|draft| name_conflicts::note(draft, "n", "192.0.2.7"));
        fixture.findings()
    };
    assert_eq!([refuse(&mut fixture), refuse(&mut fixture)], [NOTHING; 2]);
    fixture.hear(&mut agent);
    assert_eq!(refuse(&mut fixture), ["n name_conflict"]);
    fixture.now_ms += 2 * MINUTE;
    fixture.hear(&mut agent);
    assert_eq!(fixture.findings(), NOTHING);
}

#[test]
fn a_reboot_is_taken_at_once_and_another_machine_or_an_earlier_boot_is_not() {
    let mut fixture = Fixture::new();
    let mut is_taken = |run, instance, installation| {
        let mut agent = Agent::new("n", []);
        agent.run = run;
        let (sender, batch) =
            (Sender { instance, installation, ..sender("n") }, agent.batch([fixture.now_ms]));
        fixture.change(|draft| batch::ingest(draft, &Policy::default(), &sender, batch)).is_ok()
    };
    assert!(is_taken(1, 1, 7) && is_taken(2, 2, 7));
    assert!(!is_taken(3, 3, 8) && !is_taken(4, 3, 0) && !is_taken(5, 1, 7));
}

#[test]
fn a_cordoned_machine_under_a_new_name_stays_cordoned_counts_once_and_can_be_renamed() {
    let mut cluster = of_nodes(&[]);
    let mut agent = Agent::new("old", [gpu(0, "a"), gpu(1, "b")]);
    cluster.fixture.hear(&mut agent);
    agent.gpus.pop();
    cluster.fixture.hear(&mut agent);
    label(&mut cluster, targets(&["old"]), &[("rack", "r2")], &[]).unwrap();
    expect(&mut cluster, "old", Some(2)).unwrap();
    let fixture = &mut cluster.fixture;
    let request =
        CordonRequest { selection: targets(&["old"]), reason: "fan".into(), ..Default::default() };
    fixture.change(|draft| cordons::cordon(draft, request)).unwrap();

    let mut agent = Agent::new("new", agent.gpus);
    fixture.hear(&mut agent);
    assert_eq!(serials(fixture, "available"), NOTHING);
    assert!(matches!(rename(fixture, "old", "new"), Err(RequestError::Conflict(_))));
    fixture.wait(MINUTE);
    fixture.hear(&mut agent);
    assert_eq!(serials(fixture, "state = ok"), ["S-a"]);

    rename(fixture, "OLD", "new").unwrap();
    assert_eq!(nodes(fixture), ["new"]);
    let node = fixture.fleet.view("new", fixture.now_ms).unwrap();
    assert_eq!(
        (node.cordon(None).unwrap().reason.as_str(), node.state.expected_gpus()),
        ("fan", Some(2))
    );
    assert!(node.slots().all(|slot| !node.obstacles(slot).contains(Obstacle::Retired)));
    assert_eq!(serials(fixture, "label.rack = r2"), ["S-a", "S-b"]);
    assert_eq!(fixture.findings(), ["new gpu_missing"]);

    fixture.wait(MINUTE);
    rename(fixture, "new", "newer").unwrap();
    for name in ["old", "newer"] {
        assert_eq!(selected(fixture, targets(&[name])).unwrap(), ["new", "newer", "old"]);
    }
    let mut other = Agent::new("old", [gpu(0, "c")]);
    other.run = 2;
    fixture.hear(&mut other);
    assert_eq!(selected(fixture, targets(&["newer"])).unwrap(), ["new", "newer"]);
}

#[test]
fn a_cards_label_goes_before_its_nodes_and_follows_it() {
    let mut cluster = of_nodes(&["a"]);
    label(&mut cluster, targets(&["a"]), &[("Asset", "node")], &[]).unwrap();
    assert_eq!(label(&mut cluster, targets(&["S-a"]), &[("asset", "A-1")], &[]).unwrap(), NOTHING);
    assert_eq!(serials(&cluster.fixture, "label.asset = a-1"), ["S-a"]);
    assert_eq!(serials(&cluster.fixture, "label.ASSET = node"), ["S-a+"]);
    assert_eq!(serials(&cluster.fixture, "label.asset2 = x"), NOTHING);
    assert!(matches!(
        label(&mut cluster, targets(&["a/1"]), &[], &["asset"]),
        Err(RequestError::Conflict(_))
    ));

    cluster.fixture.hear(&mut Agent::new("b", [gpu(5, "a")]));
    assert_eq!(serials(&cluster.fixture, "label.asset = a-1 and node = b"), ["S-a"]);
    label(&mut cluster, targets(&["b/5"]), &[], &["ASSET"]).unwrap();
    assert_eq!(serials(&cluster.fixture, "label.asset = a-1"), NOTHING);
}

#[test]
fn a_replacement_for_a_retired_card_is_expected_again() {
    for declared in [None, Some(2)] {
        let mut cluster = of_nodes(&[]);
        let mut agent = Agent::new("n", [gpu(0, "a"), gpu(1, "b")]);
        cluster.fixture.hear(&mut agent);
        expect(&mut cluster, "n", declared).unwrap();
        retire(&mut cluster, "S-b").unwrap();
        let fixture = &mut cluster.fixture;
        for (second, expected) in [(None, 1), (Some(gpu(1, "c")), 2)] {
            agent.gpus = [gpu(0, "a")].into_iter().chain(second).collect();
            fixture.hear(&mut agent);
            assert_eq!(fixture.fleet.ledger.node("n").unwrap().expected_gpus(), Some(expected));
            assert_eq!(fixture.findings(), NOTHING);
        }
    }
}

#[test]
fn a_retired_node_keeps_next_to_nothing_and_can_come_back() {
    let mut cluster = of_nodes(&[]);
    let mut agent = Agent::new("n", Vec::from_iter((0..8).map(|bus| gpu(bus, &bus.to_string()))));
    (0..100).for_each(|_| cluster.fixture.hear(&mut agent));
    cluster.fixture.wait(MINUTE);
    retire(&mut cluster, "n").unwrap();
    let fixture = &mut cluster.fixture;
    let checkpoint = fixture.fleet.live.node("n").unwrap().encoded_len();
    assert!(checkpoint < 64, "{checkpoint} bytes");
    assert_eq!(fixture.fleet.live.oldest_needed_position(), fixture.fleet.live.position + 1);
    agent.node.boot_id = Some("another".into());
    fixture.hear(&mut agent);
    assert_eq!(serials(fixture, "available").len(), 8);
}

#[test]
fn a_card_that_flaps_does_not_grow() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", []));
    let mut sizes = Vec::new();
    for _ in 0..226 {
        for gpus in [vec![gpu(0, "a")], Vec::new()] {
            agent.gpus = gpus;
            fixture.hear(&mut agent);
        }
        sizes.push(fixture.fleet.ledger.card(1).unwrap().encoded_len());
    }
    assert!(sizes[10] == sizes[225] && sizes[225] < 512, "{sizes:?}");
    let stays = &fixture.fleet.ledger.card(1).unwrap().stays;
    assert_eq!(stays[0].since_ms, fixture.now_ms - 451 * SECOND);
    assert_eq!(stays[0].until_ms, Some(stays[1].since_ms - SECOND));
}

#[test]
fn what_an_agent_leaves_out_is_a_finding() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", []));
    agent.status.omissions = vec!["44 of 300 GPUs".into()];
    fixture.hear(&mut agent);
    assert_eq!(fixture.findings(), ["n report_truncated"]);
}

#[test]
fn renaming_sheds_no_cordon_and_no_lease_and_merges_no_two_machines() {
    let mut fixture = of_nodes(&["a", "b"]).fixture;
    let request =
        CordonRequest { selection: targets(&["a"]), reason: "fan".into(), ..Default::default() };
    fixture.change(|draft| cordons::cordon(draft, request)).unwrap();
    let request = AcquireLeaseRequest {
        targets: vec!["a/0".into()],
        ttl_ms: 60 * MINUTE,
        ..Default::default()
    };
    let id = fixture.change(|draft| leases::acquire(draft, request)).unwrap().id;
    fixture.wait(MINUTE);
    assert!(
        matches!(rename(&mut fixture, "a", "b"), Err(RequestError::Conflict(why)) if why.contains("another machine"))
    );

    rename(&mut fixture, "a", "c").unwrap();
    fixture.hear(&mut Agent::new("d", [gpu(0, "a"), gpu(1, "a+")]));
    assert_eq!(serials(&fixture, "cordoned and node = d"), ["S-a", "S-a+"]);
    let lease =
        leases::message(&fixture.fleet, fixture.fleet.ledger.lease(&id).unwrap(), fixture.now_ms);
    assert_eq!(
        (lease.allotments[0].node.as_str(), &lease.allotments[0].uuids[..]),
        ("d", &["GPU-a".to_owned()][..])
    );
}

#[test]
fn a_retired_card_that_is_still_fitted_is_not_expected_and_stays_retired_under_a_new_name() {
    let mut cluster = of_nodes(&["a"]);
    retire(&mut cluster, "a/0").unwrap();
    expect(&mut cluster, "a", Some(2)).unwrap();
    assert_eq!(cluster.fixture.findings(), ["a few_gpus"]);
    cluster.fixture.hear(&mut Agent::new("b", [gpu(0, "a"), gpu(1, "a+")]));
    assert_eq!(serials(&cluster.fixture, "available and node = b"), ["S-a+"]);
}
