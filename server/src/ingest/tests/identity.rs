//! Which card is which, and what its history says.

use gpuinv_proto::v1::{GpuFacts, GpuState, Source, SourceReport, SourceStatus};

use crate::testing::*;

fn joined(name: &str, gpus: impl Into<Vec<GpuFacts>>) -> (Fixture, Agent) {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new(name, gpus));
    fixture.hear(&mut agent);
    fixture.drain_events();
    (fixture, agent)
}

fn card(fixture: &Fixture, node: &str, bus: u8) -> u64 {
    fixture.slot(node, bus).unwrap().card
}

#[test]
fn a_gpu_that_vanishes_stays_as_missing_and_can_return() {
    let (mut fixture, mut agent) = joined("n", [gpu(1, "a"), gpu(2, "b")]);
    let gone = agent.gpus.pop().unwrap();
    fixture.hear(&mut agent);
    let facts = &fixture.slot("n", 2).unwrap().facts;
    assert_eq!((facts.state(), facts.uuid(), facts.index), (GpuState::Missing, "GPU-b", None));
    assert_eq!(fixture.drain_events(), ["gpu_missing"]);

    agent.gpus.push(gone);
    fixture.hear(&mut agent);
    assert_eq!((fixture.drain_events(), card(&fixture, "n", 2)), (vec!["gpu_returned".into()], 2));
}

#[test]
fn a_driver_that_stops_answering_changes_no_identity_and_hides_no_upgrade() {
    let (mut fixture, mut agent) = joined("n", [gpu(1, "a")]);
    agent.gpus = vec![bare_gpu(1)];
    fixture.hear(&mut agent);
    let facts = &fixture.slot("n", 1).unwrap().facts;
    assert_eq!(
        (facts.uuid(), facts.model(), facts.memory_bytes),
        ("GPU-a", "H100", Some(80 << 30))
    );
    assert_eq!(fixture.drain_events(), ["state"]);

    agent.gpus = vec![GpuFacts { driver_version: Some("570.1".into()), ..gpu(1, "a") }];
    fixture.hear(&mut agent);
    assert_eq!(fixture.events[1].summary, "driver: 550.90 -> 570.1");
    assert_eq!(
        (fixture.drain_events(), card(&fixture, "n", 1)),
        (vec!["state".into(), "driver".into()], 1)
    );
}

#[test]
fn a_card_first_known_by_its_slot_learns_its_names() {
    let (mut fixture, mut agent) = joined("n", [bare_gpu(1)]);
    agent.gpus = vec![gpu(1, "a")];
    fixture.hear(&mut agent);
    assert_eq!(fixture.drain_events(), ["state"]);
    assert_eq!(
        fixture.fleet.ledger.cards_named("s-A").map(|card| card.id).collect::<Vec<_>>(),
        [1]
    );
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
        let (mut fixture, mut agent) = joined("n", [old]);
        agent.gpus = vec![new.clone()];
        fixture.hear(&mut agent);
        assert_eq!(
            (fixture.drain_events(), card(&fixture, "n", 1)),
            (vec!["gpu_replaced".into()], 2)
        );
        assert_eq!(fixture.slot("n", 1).unwrap().facts, new, "it inherits nothing");
    }
}

#[test]
fn the_gpus_of_one_board_share_a_serial_and_are_two_cards() {
    let half = |bus, card| GpuFacts { serial: Some("board".into()), ..gpu(bus, card) };
    let (mut fixture, mut agent) = joined("n", [half(1, "a"), half(2, "b")]);
    agent.gpus.iter_mut().for_each(|gpu| gpu.uuid = None);
    fixture.hear(&mut agent);
    assert_eq!(
        (card(&fixture, "n", 1), card(&fixture, "n", 2), fixture.drain_events().len()),
        (1, 2, 0)
    );
}

#[test]
fn a_card_that_turns_up_elsewhere_is_no_longer_missing() {
    let (mut fixture, mut first) = joined("first", [gpu(1, "a")]);
    first.gpus.clear();
    fixture.hear(&mut first);
    fixture.hear(&mut Agent::new("second", [gpu(7, "a")]));
    assert_eq!(fixture.events.last().unwrap().summary, "moved here from first/0000:01:00.0");
    assert_eq!(fixture.drain_events(), ["gpu_missing", "node_added", "gpu_moved"]);
    assert_eq!((fixture.slot("first", 1), card(&fixture, "second", 7)), (None, 1));
}

#[test]
fn a_move_follows_the_time_of_observation_not_of_arrival() {
    let (mut fixture, _) = joined("second", [gpu(7, "a")]);
    let mut first = Agent::new("first", [gpu(1, "a")]);
    let backlog = first.batch([START_MS - 2 * INTERVAL]);
    fixture.deliver("first", backlog);
    first.gpus.clear();
    fixture.deliver("first", first.batch([START_MS - INTERVAL]));
    let moved = fixture.events.last().unwrap();
    assert_eq!(
        (moved.old_value(), moved.new_value()),
        ("first/0000:01:00.0", "second/0000:07:00.0")
    );
    assert_eq!(fixture.slot("first", 1), None);
}

#[test]
fn new_addresses_after_a_firmware_update_are_moves() {
    let (mut fixture, mut agent) = joined("n", [gpu(1, "a"), gpu(2, "b")]);
    agent.gpus = vec![gpu(2, "a"), gpu(3, "b")];
    fixture.hear(&mut agent);
    assert!(!fixture.drain_events().contains(&"gpu_missing".to_owned()));
    assert_eq!(
        (fixture.slot("n", 1), card(&fixture, "n", 2), card(&fixture, "n", 3)),
        (None, 1, 2)
    );
}

#[test]
fn a_nameless_gpu_is_not_taken_for_a_card_that_has_left() {
    let (mut fixture, mut first) = joined("first", [gpu(1, "a")]);
    fixture.hear(&mut Agent::new("second", [gpu(1, "a")]));
    first.gpus = vec![bare_gpu(1)];
    fixture.hear(&mut first);
    assert_eq!(
        (card(&fixture, "first", 1), fixture.slot("first", 1).unwrap().facts.uuid.clone()),
        (2, None)
    );
}

#[test]
fn two_gpus_that_give_one_uuid_stay_two() {
    let (mut fixture, mut agent) = joined("n", [gpu(1, "a"), gpu(2, "a")]);
    agent.node.kernel = Some("6.8".into());
    fixture.hear(&mut agent);
    assert_eq!(
        (card(&fixture, "n", 1), card(&fixture, "n", 2), fixture.drain_events().len()),
        (1, 2, 0)
    );
}

#[test]
fn a_gpu_whose_only_source_fails_is_not_missing() {
    let nvml_only = GpuFacts { sources: vec![Source::Nvml.into()], ..gpu(1, "a") };
    let (mut fixture, mut agent) = joined("n", [nvml_only]);
    agent.gpus.clear();
    for (status, state) in
        [(SourceStatus::Failed, GpuState::Unresponsive), (SourceStatus::Ok, GpuState::Missing)]
    {
        agent.node.sources =
            vec![SourceReport { source: Source::Nvml.into(), status: status.into(), reason: None }];
        fixture.hear(&mut agent);
        assert_eq!(fixture.slot("n", 1).unwrap().facts.state(), state);
    }
}

#[test]
fn a_card_that_was_lent_out_and_put_back_lives_in_its_own_slot_again() {
    let (mut fixture, mut home) = joined("home", [gpu(1, "a")]);
    let mut other = Agent::new("other", [gpu(1, "a")]);
    fixture.wait(10 * INTERVAL);
    fixture.hear(&mut other);
    assert_eq!(
        fixture.fleet.live.node("home").unwrap().inventory_hash,
        None,
        "it is asked for again"
    );
    other.gpus.clear();
    fixture.hear(&mut other);
    home.node.boot_id = Some("next".into());
    fixture.hear(&mut home);
    assert_eq!(fixture.slot("other", 1), None);

    home.gpus.clear();
    fixture.hear(&mut home);
    assert_eq!(fixture.slot("home", 1).unwrap().facts.state(), GpuState::Missing);
}

#[test]
fn a_replayed_card_is_not_taken_for_the_real_one() {
    let (mut fixture, _) = joined("real", [gpu(1, "a")]);
    let mut replay = Agent::new("replay", [gpu(1, "a")]);
    replay.node.simulated = true;
    fixture.hear(&mut replay);
    assert_eq!((card(&fixture, "real", 1), card(&fixture, "replay", 1)), (1, 2));
}

#[test]
fn a_new_card_at_a_new_address_replaces_the_one_that_is_gone() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    fixture.hear(&mut agent);
    fixture.drain_events();
    for (bus, card) in [(2, "b"), (3, "c")] {
        agent.gpus = vec![gpu(bus, card)];
        fixture.hear(&mut agent);
        assert_eq!(fixture.drain_events(), ["gpu_replaced"]);
        assert_eq!(fixture.fleet.ledger.node("n").unwrap().slots.len(), 1);
        assert_eq!(fixture.findings(), [""; 0]);
    }
}

#[test]
fn a_lower_count_stays_missing_and_a_card_of_another_kind_does_not_make_up_for_it() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a"), gpu(2, "b")]));
    fixture.hear(&mut agent);
    agent.gpus = vec![gpu(3, "c")];
    fixture.hear(&mut agent);
    assert_eq!(fixture.findings(), ["n gpu_missing"]);
    agent.gpus.push(GpuFacts { pci_id: Some("10de:1fb1".into()), ..gpu(4, "display") });
    fixture.hear(&mut agent);
    assert_eq!(fixture.findings(), ["n gpu_missing"]);
    agent.gpus.push(gpu(5, "d"));
    fixture.hear(&mut agent);
    assert_eq!(fixture.findings(), [""; 0]);
}
