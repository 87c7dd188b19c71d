//! Messages: each once, in order, at the right time, and within the limits.

use gpuinv_model::{
    Metric, Readings,
    time::{HOUR, MINUTE, SECOND},
};
use gpuinv_proto::v1::{AgentMessage, Batch, GpuFacts};

use crate::{
    error::RequestError,
    ingest::batch::{self, Sender},
    policy::Policy,
    state::ledger::FaultOwner,
    testing::*,
};

fn is_stale(fixture: &Fixture) -> bool {
    fixture.fleet.view("n", fixture.now_ms).unwrap().stale
}

fn latest(fixture: &Fixture) -> Readings {
    fixture
        .fleet
        .view("n", fixture.now_ms)
        .unwrap()
        .gpu_row(fixture.slot("n", 1).unwrap())
        .latest
        .to_readings()
}

#[test]
fn what_is_sent_again_is_dropped_and_gaps_are_counted() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    let mut batch = agent.batch([1, 2, 3, 4, 5].map(|tick| START_MS + tick));
    fixture.deliver("n", Batch { messages: batch.messages[..2].to_vec(), ..batch });
    batch.messages.remove(3);
    fixture.deliver("n", batch);
    let live = fixture.fleet.live.node("n").unwrap();
    assert_eq!(live.open.samples().times_ms, [1, 2, 3, 5].map(|tick| START_MS + tick));
    assert_eq!((live.lost_messages, live.committed(1)), (1, 5));
}

#[test]
fn samples_do_not_advance_the_ledger() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    (0..3).for_each(|_| fixture.hear(&mut agent));
    assert_eq!((fixture.fleet.ledger.revision, fixture.fleet.live.position), (1, 3));
}

#[test]
fn a_node_is_stale_after_three_ticks_and_at_least_three_seconds() {
    for (interval_ms, patience) in [(10_000, 30 * SECOND), (100, 3 * SECOND)] {
        let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
        agent.node.interval_ms = interval_ms;
        fixture.hear(&mut agent);
        fixture.wait(patience);
        assert_eq!((is_stale(&fixture), latest(&fixture)[Metric::Temp]), (false, Some(40)));
        fixture.wait(1);
        assert_eq!((is_stale(&fixture), latest(&fixture)[Metric::Temp]), (true, None));
        fixture.hear(&mut agent);
        assert_eq!(fixture.drain_events(), ["node_added", "gpu_added", "node_stale", "node_fresh"]);
    }
}

#[test]
fn a_backlog_is_stored_but_is_not_current() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    fixture.hear(&mut agent);
    fixture.wait(HOUR);
    fixture.deliver("n", agent.batch([fixture.now_ms - 10 * MINUTE]));
    assert_eq!((is_stale(&fixture), latest(&fixture)), (true, Readings::default()));
}

#[test]
fn silence_during_the_servers_own_outage_is_shown_but_is_no_event() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", []));
    fixture.hear(&mut agent);
    fixture.now_ms += HOUR;
    fixture.outages.push(START_MS..fixture.now_ms);
    fixture.wait(SECOND);
    assert!(fixture.fleet.ledger.node("n").unwrap().stale);
    assert_eq!(fixture.findings(), [""; 0]);
    fixture.hear(&mut agent);
    assert!(!is_stale(&fixture));
    assert_eq!(fixture.drain_events(), ["node_added"]);
}

#[test]
fn times_are_corrected_and_never_lie_in_the_future() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    let batch = agent.batch([START_MS + HOUR - SECOND, i64::MAX]);
    fixture.deliver("n", Batch { clock_offset_ms: -HOUR, ..batch });
    assert_eq!(fixture.fleet.live.node("n").unwrap().last_seen_ms, Some(START_MS));
    assert_eq!(fixture.fleet.live.node("n").unwrap().open.samples().times_ms[0], START_MS - SECOND);
}

#[test]
fn energy_stays_the_latest_value_between_its_readings() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    agent.readings[Metric::Energy] = Some(5000);
    fixture.hear(&mut agent);
    agent.readings = Readings::default();
    fixture.hear(&mut agent);
    assert_eq!(Vec::from_iter(latest(&fixture).known()), [(Metric::Energy, 5000)]);
    fixture.now_ms += 3 * MINUTE;
    fixture.hear(&mut agent);
    assert_eq!(latest(&fixture), Readings::default());
}

#[test]
fn a_message_past_a_limit_is_refused_by_name_and_blocks_nothing() {
    let with_gpus = |gpus: Vec<GpuFacts>| Agent::new("n", gpus).message(START_MS);
    let mut bad_tick = with_gpus(vec![gpu(1, "a")]);
    bad_tick.tick.as_mut().unwrap().values.push(1);
    let cases: [(AgentMessage, &str); 6] = [
        (with_gpus(vec![gpu(1, "a"); 257]), "257 GPUs"),
        (with_gpus(vec![gpu(1, "a"), gpu(1, "b")]), "two GPUs at"),
        (with_gpus(vec![gpu(1, &"x".repeat(2000))]), "uuid: it has 2004 bytes"),
        (with_gpus(vec![GpuFacts { slot: "a\0b".into(), pci: None, ..gpu(1, "a") }]), "slot"),
        (AgentMessage { inventory: None, ..with_gpus(vec![]) }, "before any inventory"),
        (bad_tick, "does not fit"),
    ];
    for (message, cause) in cases {
        let mut fixture = Fixture::new();
        let good = AgentMessage { sequence: 2, ..with_gpus(vec![gpu(1, "a")]) };
        let refusals = fixture
            .deliver("n", Batch { run: 1, messages: vec![message, good], ..Batch::default() });
        assert!(refusals.len() == 1 && refusals[0].contains(cause), "{refusals:?}");
        assert_eq!(
            (latest(&fixture)[Metric::Temp], fixture.fleet.live.node("n").unwrap().lost_messages),
            (Some(40), 1)
        );
    }
}

#[test]
fn a_fault_belongs_to_the_card_and_is_one_event_however_it_grows() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    for count in [1, 629, 300] {
        agent.log_xid(1, 13, START_MS);
        agent.faults[0].count = count;
        fixture.hear(&mut agent);
    }
    agent.gpus = vec![gpu(1, "b")];
    fixture.hear(&mut agent);
    assert_eq!(fixture.drain_events(), ["node_added", "gpu_added", "fault", "gpu_replaced"]);
    let counts = |card| {
        Vec::from_iter(
            fixture
                .fleet
                .ledger
                .faults(&FaultOwner::Card(card))
                .iter()
                .map(|kept| kept.fault.count),
        )
    };
    assert_eq!((counts(1), counts(2)), (vec![629], vec![]));
}

#[test]
fn a_noisy_code_does_not_push_out_a_grave_one() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    agent.log_xid(1, 79, START_MS - HOUR);
    (0..100).for_each(|second| agent.log_xid(1, 13, START_MS - 100 * SECOND + second * SECOND));
    fixture.hear(&mut agent);
    let kept = fixture.fleet.ledger.faults(&FaultOwner::Card(1));
    assert_eq!((kept.len(), kept[0].fault.code), (17, 79));
}

#[test]
fn two_machines_with_one_name_are_never_merged() {
    let (mut fixture, mut first) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    let mut second = Agent::new("n", [gpu(1, "b")]);
    second.run = 2;
    let mut spooled = second.batch([START_MS]);
    let send = |fixture: &mut Fixture, batch: Batch| {
        let sender = Sender { instance: 2, ..sender("n") };
        fixture.change(|draft| batch::ingest(draft, &Policy::default(), &sender, batch))
    };
    (0..5).for_each(|_| fixture.hear(&mut first));
    assert!(matches!(send(&mut fixture, spooled.clone()), Err(RequestError::NameTaken(_))));

    fixture.wait(MINUTE);
    spooled.messages.push(second.message(fixture.now_ms));
    assert!(send(&mut fixture, spooled).unwrap()[0].contains("another agent had this node's name"));
    assert_eq!(fixture.fleet.live.node("n").unwrap().open.samples().times_ms, [fixture.now_ms]);
}

#[test]
fn two_copies_of_one_installation_cannot_take_turns() {
    let (mut fixture, mut first, mut copy) =
        (Fixture::new(), Agent::new("n", []), Agent::new("n", []));
    copy.run = 2;
    fixture.hear(&mut first);
    fixture.hear(&mut copy);
    let batch = first.batch([fixture.now_ms]);
    assert!(matches!(
        fixture.change(|draft| deliver(draft, "n", batch)),
        Err(RequestError::NameTaken(_))
    ));
}

#[test]
fn a_value_that_no_sensor_gives_is_not_stored() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    let readings = [(Metric::Util, u32::MAX.into()), (Metric::Temp, 511), (Metric::Power, 70_000)];
    agent.readings = readings.into_iter().collect();
    fixture.hear(&mut agent);
    let samples = fixture.fleet.live.node("n").unwrap().open.samples();
    let stored = samples.readings(samples.layout.gpu(0).unwrap(), 0);
    assert_eq!(Vec::from_iter(stored.known()), [(Metric::Power, 70_000)]);
}

#[test]
fn a_node_whose_ticks_are_all_refused_is_reported_as_stale() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    fixture.hear(&mut agent);
    for _ in 0..6 {
        fixture.wait(INTERVAL);
        let mut batch = agent.batch([fixture.now_ms]);
        batch.messages[0].tick.as_mut().unwrap().values.push(1);
        assert_eq!(fixture.deliver("n", batch).len(), 1);
    }
    assert!(fixture.drain_events().contains(&"node_stale".to_owned()));
}

#[test]
fn a_gap_is_recorded_if_it_made_the_node_stale_even_while_no_server_ran() {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
    fixture.hear(&mut agent);
    for (gap_ms, records) in [(INTERVAL, 0), (3 * INTERVAL, 0), (2 * MINUTE, 2), (MINUTE, 2)] {
        let revision = fixture.fleet.ledger.revision;
        fixture.now_ms += gap_ms;
        let batch = agent.batch([fixture.now_ms]);
        fixture.deliver("n", batch);
        assert_eq!(fixture.fleet.ledger.revision - revision, records);
    }
}
