//! Differences, a card's life, and which events concern a target.

use gpuinv_proto::v1::Subject;

use super::choose;
use crate::{
    query::{cards, diff},
    testing::{Cluster, gpu, targets},
};

fn differences(change: impl FnOnce(&mut Cluster)) -> Vec<String> {
    let mut cluster = Cluster::joined(2, 2);
    let old = cluster.fixture.fleet.ledger.clone();
    change(&mut cluster);
    cluster.tick();
    let events = diff(&old, &cluster.fixture.fleet.ledger, 0).into_iter();
    events
        .map(|event| format!("{} {}: {}", event.node, event.kind().name(), event.summary))
        .collect()
}

fn move_card(cluster: &mut Cluster) {
    cluster.agents[0].gpus.pop();
    cluster.agents[1].gpus.push(gpu(2, "0.1"));
}

#[test]
fn each_kind_of_difference_is_told_once() {
    assert_eq!(
        differences(|cluster| drop(cluster.agents[0].gpus.pop())),
        ["n0 gpu_missing: H100 (S-0.1) is gone"]
    );
    assert_eq!(
        differences(|cluster| cluster.agents[1].gpus.push(gpu(2, "new"))),
        ["n1 gpu_added: H100 (S-new) is new"]
    );
    assert_eq!(
        differences(|cluster| cluster.agents[1].gpus[0] = gpu(0, "spare")),
        ["n1 gpu_replaced: H100 (S-spare) replaces H100 (S-1.0)"]
    );
    assert_eq!(
        differences(move_card),
        ["n1 gpu_moved: H100 (S-0.1) moved here from n0/0000:01:00.0"]
    );
    assert_eq!(
        differences(|cluster| cluster.agents[0].gpus[0].driver_version = Some("570.1".into())),
        ["n0 changed: driver: 550.90 -> 570.1"]
    );
}

#[test]
fn what_was_undone_in_between_is_no_difference() {
    let there_and_back = |cluster: &mut Cluster| {
        let card = cluster.agents[0].gpus.pop();
        cluster.tick();
        cluster.agents[0].gpus.extend(card);
    };
    assert_eq!(differences(there_and_back), [""; 0]);
}

#[test]
fn a_move_concerns_both_its_ends_and_no_other_slot() {
    let mut cluster = Cluster::joined(3, 2);
    move_card(&mut cluster);
    cluster.tick();
    let moved =
        cluster.fixture.events.iter().find(|event| event.kind().name() == "gpu_moved").unwrap();
    let concerns = |target| choose(&cluster, targets(&[target]), Subject::Gpus).covers(moved);
    assert_eq!(["n0", "n1", "S-0.1"].map(concerns), [true; 3]);
    assert_eq!(["n2", "n0/0", "n1/1", "S-0.0"].map(concerns), [false; 4]);
}

#[test]
fn a_card_takes_its_faults_along() {
    let mut cluster = Cluster::joined(2, 2);
    cluster.log_xid(0, 1, 48);
    cluster.tick();
    move_card(&mut cluster);
    cluster.tick();
    let (fleet, now_ms) = (&cluster.fixture.fleet, cluster.fixture.now_ms);
    let selected = choose(&cluster, targets(&["s-0.1"]), Subject::Gpus);
    let lives = Vec::from_iter(cards(fleet, &selected, &cluster.policy, now_ms));
    let stays = Vec::from_iter(lives[0].stays.iter().map(|stay| (&*stay.node, stay.until_ms)));
    assert_eq!(stays, [("n0", Some(now_ms)), ("n1", None)]);
    assert_eq!((lives.len(), lives[0].faults[0].code), (1, 48));
}
