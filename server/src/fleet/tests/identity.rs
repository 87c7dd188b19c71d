//! Which card is which, and what its history says.

use gpuinv_proto::v1::{GpuFacts, GpuState, Source, SourceReport, SourceStatus};

use crate::fleet::testing::*;

fn joined(name: &str, gpus: impl Into<Vec<GpuFacts>>) -> (Bench, Agent) {
    let (mut bench, mut agent) = (Bench::new(), Agent::new(name, gpus));
    bench.hear(&mut agent);
    bench.news();
    (bench, agent)
}

fn card(bench: &Bench, node: &str, bus: u8) -> u64 {
    bench.slot(node, bus).unwrap().card
}

#[test]
fn a_gpu_that_vanishes_stays_as_missing_and_can_return() {
    let (mut bench, mut agent) = joined("n", [gpu(1, "a"), gpu(2, "b")]);
    let gone = agent.gpus.pop().unwrap();
    bench.hear(&mut agent);
    let facts = &bench.slot("n", 2).unwrap().facts;
    assert_eq!((facts.state(), facts.uuid(), facts.index), (GpuState::Missing, "GPU-b", None));
    assert_eq!(bench.news(), ["gpu_missing"]);

    agent.gpus.push(gone);
    bench.hear(&mut agent);
    assert_eq!((bench.news(), card(&bench, "n", 2)), (vec!["gpu_returned".into()], 2));
}

#[test]
fn a_driver_that_stops_answering_changes_no_identity_and_hides_no_upgrade() {
    let (mut bench, mut agent) = joined("n", [gpu(1, "a")]);
    agent.gpus = vec![bare_gpu(1)];
    bench.hear(&mut agent);
    let facts = &bench.slot("n", 1).unwrap().facts;
    assert_eq!(
        (facts.uuid(), facts.model(), facts.memory_bytes),
        ("GPU-a", "H100", Some(80 << 30))
    );
    assert_eq!(bench.news(), ["state"]);

    agent.gpus = vec![GpuFacts { driver_version: Some("570.1".into()), ..gpu(1, "a") }];
    bench.hear(&mut agent);
    assert_eq!(bench.events[1].summary, "driver: 550.90 -> 570.1");
    assert_eq!((bench.news(), card(&bench, "n", 1)), (vec!["state".into(), "driver".into()], 1));
}

#[test]
fn a_card_first_known_by_its_slot_learns_its_names() {
    let (mut bench, mut agent) = joined("n", [bare_gpu(1)]);
    agent.gpus = vec![gpu(1, "a")];
    bench.hear(&mut agent);
    assert_eq!(bench.news(), ["state"]);
    assert_eq!(bench.fleet.ledger.cards_named("s-A").map(|card| card.id).collect::<Vec<_>>(), [1]);
}

#[test]
fn another_uuid_serial_or_make_in_a_slot_is_a_replacement() {
    let serial_only = |card| GpuFacts { uuid: None, ..gpu(1, card) };
    let other_make = GpuFacts { pci_id: Some("10de:20b5".into()), ..bare_gpu(1) };
    for (old, new) in [
        (gpu(1, "a"), gpu(1, "b")),
        (serial_only("a"), serial_only("b")),
        (gpu(1, "a"), other_make),
    ] {
        let (mut bench, mut agent) = joined("n", [old]);
        agent.gpus = vec![new.clone()];
        bench.hear(&mut agent);
        assert_eq!((bench.news(), card(&bench, "n", 1)), (vec!["gpu_replaced".into()], 2));
        assert_eq!(bench.slot("n", 1).unwrap().facts, new, "it inherits nothing");
    }
}

#[test]
fn the_gpus_of_one_board_share_a_serial_and_are_two_cards() {
    let half = |bus, card| GpuFacts { serial: Some("board".into()), ..gpu(bus, card) };
    let (mut bench, mut agent) = joined("n", [half(1, "a"), half(2, "b")]);
    agent.gpus.iter_mut().for_each(|gpu| gpu.uuid = None);
    bench.hear(&mut agent);
    assert_eq!((card(&bench, "n", 1), card(&bench, "n", 2), bench.news().len()), (1, 2, 0));
}

#[test]
fn a_card_that_turns_up_elsewhere_is_no_longer_missing() {
    let (mut bench, mut first) = joined("first", [gpu(1, "a")]);
    first.gpus.clear();
    bench.hear(&mut first);
    bench.hear(&mut Agent::new("second", [gpu(7, "a")]));
    assert_eq!(bench.events.last().unwrap().summary, "moved here from first/0000:01:00.0");
    assert_eq!(bench.news(), ["gpu_missing", "node_added", "gpu_moved"]);
    assert_eq!((bench.slot("first", 1), card(&bench, "second", 7)), (None, 1));
}

#[test]
fn a_move_follows_the_time_of_observation_not_of_arrival() {
    let (mut bench, _) = joined("second", [gpu(7, "a")]);
    let mut first = Agent::new("first", [gpu(1, "a")]);
    let backlog = first.batch([START_MS - 2 * INTERVAL]);
    bench.deliver("first", backlog);
    first.gpus.clear();
    bench.deliver("first", first.batch([START_MS - INTERVAL]));
    let moved = bench.events.last().unwrap();
    assert_eq!(
        (moved.old_value(), moved.new_value()),
        ("first/0000:01:00.0", "second/0000:07:00.0")
    );
    assert_eq!(bench.slot("first", 1), None);
}

#[test]
fn new_addresses_after_a_firmware_update_are_moves() {
    let (mut bench, mut agent) = joined("n", [gpu(1, "a"), gpu(2, "b")]);
    agent.gpus = vec![gpu(2, "a"), gpu(3, "b")];
    bench.hear(&mut agent);
    assert!(!bench.news().contains(&"gpu_missing".to_owned()));
    assert_eq!((bench.slot("n", 1), card(&bench, "n", 2), card(&bench, "n", 3)), (None, 1, 2));
}

#[test]
fn a_nameless_gpu_is_not_taken_for_a_card_that_has_left() {
    let (mut bench, mut first) = joined("first", [gpu(1, "a")]);
    bench.hear(&mut Agent::new("second", [gpu(1, "a")]));
    first.gpus = vec![bare_gpu(1)];
    bench.hear(&mut first);
    assert_eq!(
        (card(&bench, "first", 1), bench.slot("first", 1).unwrap().facts.uuid.clone()),
        (2, None)
    );
}

#[test]
fn two_gpus_that_give_one_uuid_stay_two() {
    let (mut bench, mut agent) = joined("n", [gpu(1, "a"), gpu(2, "a")]);
    agent.node.kernel = Some("6.8".into());
    bench.hear(&mut agent);
    assert_eq!((card(&bench, "n", 1), card(&bench, "n", 2), bench.news().len()), (1, 2, 0));
}

#[test]
fn a_gpu_whose_only_source_fails_is_not_missing() {
    let nvml_only = GpuFacts { sources: vec![Source::Nvml.into()], ..gpu(1, "a") };
    let (mut bench, mut agent) = joined("n", [nvml_only]);
    agent.gpus.clear();
    for (status, state) in
        [(SourceStatus::Failed, GpuState::Unresponsive), (SourceStatus::Ok, GpuState::Missing)]
    {
        agent.node.sources =
            vec![SourceReport { source: Source::Nvml.into(), status: status.into(), reason: None }];
        bench.hear(&mut agent);
        assert_eq!(bench.slot("n", 1).unwrap().facts.state(), state);
    }
}

#[test]
fn a_card_that_was_lent_out_and_put_back_lives_in_its_own_slot_again() {
    let (mut bench, mut home) = joined("home", [gpu(1, "a")]);
    let mut other = Agent::new("other", [gpu(1, "a")]);
    bench.wait(10 * INTERVAL);
    bench.hear(&mut other);
    assert_eq!(
        bench.fleet.live.node("home").unwrap().inventory_hash,
        None,
        "it is asked for again"
    );
    other.gpus.clear();
    bench.hear(&mut other);
    home.node.boot_id = Some("next".into());
    bench.hear(&mut home);
    assert_eq!(bench.slot("other", 1), None);

    home.gpus.clear();
    bench.hear(&mut home);
    assert_eq!(bench.slot("home", 1).unwrap().facts.state(), GpuState::Missing);
}

#[test]
fn a_replayed_card_is_not_taken_for_the_real_one() {
    let (mut bench, _) = joined("real", [gpu(1, "a")]);
    let mut replay = Agent::new("replay", [gpu(1, "a")]);
    replay.node.simulated = true;
    bench.hear(&mut replay);
    assert_eq!((card(&bench, "real", 1), card(&bench, "replay", 1)), (1, 2));
}
