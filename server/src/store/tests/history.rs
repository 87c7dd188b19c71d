//! Reading the past, and letting it go.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use gpuinv_model::{
    Metric, Value,
    time::{DAY, HOUR, MINUTE},
};
use gpuinv_proto::v1::{Event, EventKind, GpuState};

use super::{Location, MARK, NOW_MS, Server};
use crate::{
    health,
    policy::Policy,
    series::{NodeUsage, Rollup, Sums, Usage},
    state::{Draft, events::node_event},
    store::{EventQuery, Retention},
    tasks,
    testing::*,
};

on_both_locations![
    the_ledger_of_a_time_is_what_was_observed_by_then,
    events_come_once_and_in_order_across_pages,
    rollups_and_usage_equal_the_samples_whether_sealed_or_not,
    each_kind_of_data_is_kept_for_its_own_time,
    findings_and_what_they_rest_on_survive_a_restart,
    one_server_at_a_time_posts_from_where_the_last_stopped,
];

const TICKS_PER_HOUR: i64 = HOUR / INTERVAL;

fn all_events() -> EventQuery {
    EventQuery {
        period: i64::MIN..i64::MAX,
        revisions: (0, i64::MAX as u64),
        kinds: Vec::new(),
        nodes: Vec::new(),
        newest_first: false,
    }
}

impl Server {
    async fn events(&self, query: EventQuery) -> Vec<Event> {
        let (mut pages, mut events) = (self.store.events(&query), Vec::new());
        while let Some(page) = pages.next().await.unwrap() {
            events.extend(page);
        }
        events
    }

    async fn mean_marks(&self, span_ms: i64, period: Range<i64>) -> Vec<Value> {
        let mut spans = BTreeMap::<_, Rollup>::new();
        let live = self.fleet.live.node("n").unwrap();
        for (start_ms, rollup) in
            self.store.next_rollups("n", Some(live), span_ms, &mut period.clone()).await.unwrap()
        {
            spans.entry(start_ms).or_default().add(&rollup);
        }
        let mean = |rollup: Rollup| rollup.gpus[0].metrics[&MARK.id()].value(MARK);
        spans.into_values().map(mean).collect()
    }

    async fn expire(&self, now_ms: i64) {
        let [keep_samples, keep_rollups] = [14, 400].map(|days| Duration::from_secs(days * 86_400));
        let retention = Retention { keep_samples, keep_rollups };
        while self.store.delete_expired(retention, now_ms).await.unwrap() {}
    }
}

async fn the_ledger_of_a_time_is_what_was_observed_by_then(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", [gpu(1, "a")]);
    server.hear(&mut agent, 0..10).await;
    agent.gpus[0].driver_version = Some("570.1".into());
    server.hear(&mut agent, 10..20).await;
    agent.gpus.clear();
    server.hear(&mut agent, 20..21).await;
    for (after_ms, expected) in [
        (-1, None),
        (0, Some(("550.90", GpuState::Ok))),
        (10 * INTERVAL - 1, Some(("550.90", GpuState::Ok))),
        (10 * INTERVAL, Some(("570.1", GpuState::Ok))),
        (20 * INTERVAL, Some(("570.1", GpuState::Missing))),
    ] {
        let past = server.store.ledger_at(START_MS + after_ms, &server.fleet.ledger).await.unwrap();
        let facts = past.node("n").map(|node| &node.slots[0].facts);
        assert_eq!(facts.map(|gpu| (gpu.driver_version(), gpu.state())), expected, "{after_ms}");
    }
    let present = server.store.ledger_at(NOW_MS, &server.fleet.ledger).await.unwrap();
    assert_eq!(present, server.fleet.ledger);

    // The store may be ahead of the server that asks.
    let behind = server.fleet.ledger.clone();
    agent.gpus = vec![gpu(1, "b"), gpu(2, "c")];
    server.hear(&mut agent, 30..31).await;
    for (ticks, serials) in [(0, "S-a"), (29, "S-a"), (30, "S-b S-c")] {
        for known in [&behind, &server.fleet.ledger] {
            let past = server.store.ledger_at(START_MS + ticks * INTERVAL, known).await.unwrap();
            let slots = past.node("n").unwrap().slots.iter();
            assert_eq!(Vec::from_iter(slots.map(|slot| slot.facts.serial())).join(" "), serials);
        }
    }
}

async fn events_come_once_and_in_order_across_pages(location: &Location) {
    let mut server = Server::open(location).await;
    // Many share a time and a revision, and their times are not in the order of their revisions.
    let event = |number: i64| {
        let kind = if number % 5 == 0 { EventKind::GpuMoved } else { EventKind::Changed };
        node_event(kind, ["a", "b"][number as usize % 2], number % 7, number.to_string())
    };
    let write = |draft: &mut Draft| {
        for first in [0, 1500, 3000] {
            draft
                .revise(|draft| (first..first + 1500).for_each(|number| draft.emit(event(number))));
        }
    };
    server.change(NOW_MS, write).await;
    let numbers = async |query| -> Vec<i64> {
        server.events(query).await.iter().map(|event| event.summary.parse().unwrap()).collect()
    };
    assert_eq!(numbers(all_events()).await, Vec::from_iter(0..4500));

    let mut by_time = Vec::from_iter(0..4500);
    by_time.sort_by_key(|number| (-(number % 7), -number));
    assert_eq!(numbers(EventQuery { newest_first: true, ..all_events() }).await, by_time);

    let narrow =
        EventQuery { period: 2..4, revisions: (1, 2), nodes: vec!["a".into()], ..all_events() };
    let wanted = (1500..3000).filter(|n| matches!(n % 7, 2 | 3) && (n % 2 == 0 || n % 5 == 0));
    assert_eq!(numbers(narrow.clone()).await, Vec::from_iter(wanted.clone()));
    let changes = EventQuery { kinds: vec![EventKind::Changed.into()], ..narrow };
    assert_eq!(numbers(changes).await, Vec::from_iter(wanted.filter(|n| n % 5 != 0)));
}

async fn rollups_and_usage_equal_the_samples_whether_sealed_or_not(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", [gpu(1, "a")]);
    (agent.readings[Metric::Util], agent.readings[Metric::Power]) = (Some(50), Some(200_000));
    // Two hours on either side of midnight.
    server.hear(&mut agent, -2 * TICKS_PER_HOUR..0).await;
    server.hear(&mut agent, 0..2 * TICKS_PER_HOUR).await;
    let before_sealing = Server { store: server.store.clone(), fleet: server.fleet.clone() };
    let check = async |server: &Server| {
        let days = START_MS - DAY..START_MS + DAY;
        let hourly = [459.5, 819.5, 1179.5, 1539.5].map(Value::from);
        assert_eq!(server.mean_marks(HOUR, days.clone()).await, hourly);
        assert_eq!(server.mean_marks(DAY, days.clone()).await, [639.5, 1359.5].map(Value::from));
        for (period, length_ms) in [
            // The first tick speaks for no time.
            (days, 4 * HOUR - INTERVAL),
            (START_MS - HOUR..START_MS + DAY, 3 * HOUR),
            (START_MS - HOUR..START_MS + HOUR, 2 * HOUR),
            (START_MS + HOUR..START_MS + 2 * HOUR, HOUR),
        ] {
            let (mut used, by_hour) = (Usage::default(), BTreeMap::new());
            let add = |_: &str, _, node: NodeUsage| used.add(&node.cards[&1]);
            server.store.visit_usage(&server.fleet, &period, &by_hour, add).await.unwrap();
            let sums = [used.watched_ms, used.percent_ms, used.metered_ms, used.energy_mj];
            assert_eq!(sums, [1, 50, 1, 200].map(|rate| rate * length_ms), "{period:?}");
        }
    };
    check(&server).await;
    server.change(NOW_MS, |draft| draft.seal("n")).await;
    check(&server).await;
    check(&before_sealing).await;
}

async fn each_kind_of_data_is_kept_for_its_own_time(location: &Location) {
    let mut server = Server::open(location).await;
    server.hear(&mut Agent::new("n", [gpu(1, "a")]), 0..3 * TICKS_PER_HOUR).await;
    server.change(NOW_MS + 2 * HOUR, tasks::run_once).await;
    for (days, samples, hours, kinds) in [
        (14, 1080, 3, "node_added gpu_added node_stale"),
        (15, 0, 3, "node_added gpu_added node_stale"),
        (400, 0, 3, "node_added gpu_added"),
        (402, 0, 0, "node_added gpu_added"),
    ] {
        server.expire(START_MS + days * DAY).await;
        let events = server.events(all_events()).await;
        assert_eq!(Vec::from_iter(events.iter().map(|event| event.kind().name())).join(" "), kinds);
        assert_eq!(server.tick_numbers(&server.fleet, "n").await.len(), samples, "{days}");
        assert_eq!(server.mean_marks(HOUR, 0..NOW_MS).await.len(), hours, "{days}");
    }
    let sql = "SELECT (SELECT count(*) FROM rollups) + (SELECT count(*) FROM usage)";
    assert_eq!(server.count(sql).await, 0);
    let first = server.store.ledger_at(START_MS, &server.fleet.ledger).await.unwrap();
    assert_eq!(first.node("n").unwrap().slots.len(), 1);
    server.restart(location).await;
}

async fn findings_and_what_they_rest_on_survive_a_restart(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", [gpu(1, "a")]);
    agent.readings[Metric::PcieGen] = Some(4);
    for (width, ticks) in [(16, 0..400), (8, 400..800)] {
        agent.readings[Metric::PcieWidth] = Some(width);
        server.hear(&mut agent, ticks).await;
    }
    let assess = |draft: &mut _| health::assess(draft, &Policy::default(), &Default::default());
    let now_ms = START_MS + 800 * INTERVAL;
    server.change(now_ms, assess).await;
    server.trim().await;
    let mut server = server.restart(location).await;
    let revision = server.fleet.ledger.revision;
    server.change(now_ms + MINUTE, assess).await;
    let finding = &server.fleet.ledger.node("n").unwrap().findings[0].finding;
    assert_eq!(
        (&*finding.evidence, finding.since_ms),
        ("it has had x16", START_MS + 400 * INTERVAL)
    );
    assert_eq!(server.fleet.ledger.revision, revision);
}

async fn one_server_at_a_time_posts_from_where_the_last_stopped(location: &Location) {
    let store = Server::open(location).await.store;
    let claim =
        async |server, now_ms| store.claim_webhook(server, 5, now_ms, now_ms + 60).await.unwrap();
    assert_eq!([claim(1, 100).await, claim(2, 110).await], [Some(5), None]);
    store.release_webhook(1, 9).await.unwrap();
    assert_eq!(
        [claim(2, 120).await, claim(1, 130).await, claim(1, 181).await],
        [Some(9), None, Some(9)]
    );
}
