//! Failures and availability, from a store that was written at the times of a story.

use std::{ops::Range, time::Duration};

use futures_util::TryStreamExt;
use gpuinv_model::{
    Table,
    time::{DAY, HOUR},
};
use gpuinv_test_postgres::Database;

use super::*;
use crate::{
    health,
    ops::{cordons, retirement},
    policy::Policy,
    state::Draft,
    store::{Retention, writer::Urgency},
    tasks,
    testing::{Agent, Place, START_MS, deliver, gpu, lines, open_store, targets},
};

const COUNTS: &str = "count gpu_days failed faults critical replaced";
const SHARES: &str =
    "gpu_hours fit missing unhealthy cordoned unknown repairs mean_repair_hours unrepaired";
/// Nodes tick so seldom here that a day takes few commits.
const STEP: i64 = HOUR;

/// The nodes `a` and `b`, with the cards `a` and `b`. Times count from when they joined.
struct Story {
    service: Service,
    agents: Vec<Agent>,
    now_ms: i64,
    _place: Place,
}

impl Story {
    async fn new(database: Option<Database>) -> Self {
        let (store, writer, place) = open_store(database).await;
        let service = Service::new(store, writer, Default::default(), None);
        let agent = |name| {
            let mut agent = Agent::new(name, [gpu(1, name)]);
            agent.node.interval_ms = STEP as u32;
            agent
        };
        let mut story =
            Self { service, agents: ["a", "b"].map(agent).into(), now_ms: 0, _place: place };
        story.tick().await;
        story
    }

    /// Makes a change at the story's time, and runs the server's tasks.
    async fn write(&self, change: impl FnOnce(&mut Draft) + Send + 'static) {
        let now_ms = START_MS + self.now_ms;
        let job = move |draft: &mut Draft| {
            (draft.now_ms, draft.moment) = (now_ms, now_ms.into());
            change(draft);
            tasks::run_once(draft);
            health::assess(draft, &Policy::default(), &Default::default());
        };
        self.service.writer.write(Urgency::Now, job).await.unwrap();
    }

    async fn tick(&mut self) {
        let batch = |agent: &mut Agent| (agent.name.clone(), agent.batch([START_MS + self.now_ms]));
        let batches = Vec::from_iter(self.agents.iter_mut().map(batch));
        self.write(|draft| {
            for (name, batch) in batches {
                assert_eq!(deliver(draft, &name, batch).unwrap(), [""; 0]);
            }
        })
        .await;
    }

    async fn run_until(&mut self, hour: i64) {
        while self.now_ms < hour * HOUR {
            self.now_ms += STEP;
            self.tick().await;
        }
    }

    /// At that hour, changes the first node and lets it report.
    async fn at(&mut self, hour: i64, change: impl FnOnce(&mut Agent)) {
        self.run_until(hour - 1).await;
        change(&mut self.agents[0]);
        self.run_until(hour).await;
    }

    async fn log_xid(&mut self, hour: i64, code: u32) {
        self.at(hour, |agent| agent.log_xid(1, code, START_MS + hour * HOUR)).await;
    }

    async fn reboot(&mut self, hour: i64) {
        self.at(hour, |agent| agent.node.boot_id = Some(hour.to_string())).await;
    }

    async fn cordon(&self, target: &str) {
        let (selection, reason) = (targets(&[target]), "repair".to_owned());
        let request = CordonRequest { selection, reason, ..Default::default() };
        self.write(|draft| drop(cordons::cordon(draft, request).unwrap())).await;
    }

    async fn uncordon(&self, target: &str) {
        let request = UncordonRequest { selection: targets(&[target]), ..Default::default() };
        self.write(|draft| drop(cordons::uncordon(draft, request).unwrap())).await;
    }

    async fn report(
        &self,
        kind: ReportKind,
        of: &[&str],
        by: &str,
        hours: Range<i64>,
    ) -> Vec<String> {
        let request = MakeReportRequest {
            kind: kind.into(),
            selection: targets(of),
            group_by: by.split(' ').map(str::to_owned).collect(),
            since_ms: Some(START_MS + hours.start * HOUR),
            until_ms: Some(START_MS + hours.end * HOUR),
            ..Default::default()
        };
        let mut parts = self.service.make_report(&Caller::default(), request).await.unwrap();
        let mut table = Table::default();
        while let Some(part) = parts.try_next().await.unwrap() {
            table.append(part.table.unwrap());
        }
        let columns = match kind {
            ReportKind::Failures => format!("{COUNTS} fault_rate"),
            _ => SHARES.to_owned(),
        };
        lines(&table, &format!("{by} {columns}"))
    }

    async fn failures(&self, by: &str, hours: Range<i64>) -> Vec<String> {
        self.report(ReportKind::Failures, &[], by, hours).await
    }

    /// Of the first node.
    async fn availability(&self, by: &str, hours: Range<i64>) -> Vec<String> {
        self.report(ReportKind::Availability, &["a"], by, hours).await
    }
}

#[tokio::test]
async fn failures_go_under_the_driver_and_the_card_of_their_time() {
    for database in [None].into_iter().chain(Database::create().map(Some)) {
        let mut story = Story::new(database).await;
        story.log_xid(2, 13).await;
        story.log_xid(3, 31).await;
        story.log_xid(6, 48).await;
        story.reboot(8).await;
        story.at(12, |agent| agent.gpus[0].driver_version = Some("570.1".into())).await;
        story.log_xid(24, 119).await;
        story.at(36, |agent| agent.gpus[0] = gpu(1, "spare")).await;
        story.run_until(48).await;

        let by_driver = ["550.90|3|3|1|1|1|0|333.33", "570.1|1|1|1|1|1|1|1000"];
        assert_eq!(story.failures("driver", 0..48).await, by_driver);
        let by_day = ["2024-10-04|2|2|1|1|1|0|500", "2024-10-05|3|2|1|1|1|1|500"];
        assert_eq!(story.failures("day", 0..48).await, by_day);
        let gone = story.report(ReportKind::Failures, &["S-a"], "serial", 0..48).await;
        assert_eq!(gone, ["S-a|1|1.5|1|2|2|1|1333.33"]);
        assert_eq!(story.failures("model", 0..6).await, ["H100|2|0.5|0|0|0|0|0"]);
    }
}

#[tokio::test]
async fn a_burst_counts_once_and_a_fault_from_before_the_node_joined_counts_too() {
    let mut story = Story::new(None).await;
    story.at(1, |agent| agent.log_xid(1, 48, START_MS - HOUR)).await;
    // This one is a notice until the driver calls it fatal.
    story.log_xid(2, 145).await;
    for hour in [3, 4] {
        let go_on = |agent: &mut Agent| {
            agent.log_xid(1, 145, START_MS + 2 * HOUR);
            let fault = &mut agent.faults[0];
            (fault.fatal, fault.count, fault.last_time_ms) =
                (true, hour as u32, START_MS + hour * HOUR);
        };
        story.at(hour, go_on).await;
    }
    story.run_until(12).await;
    assert_eq!(story.failures("model", -12..12).await, ["H100|2|1|1|2|2|0|2000"]);
    assert_eq!(story.failures("model", -12..0).await, ["H100|1|0|1|1|1|0|"]);
}

#[tokio::test]
async fn cards_that_change_places_are_not_replaced_and_one_that_was_retired_first_is() {
    let mut story = Story::new(None).await;
    let [a, b] = &mut story.agents[..] else { unreachable!() };
    std::mem::swap(&mut a.gpus, &mut b.gpus);
    story.at(6, |agent| agent.gpus.clear()).await;
    story.run_until(8).await;
    let request = RetireRequest { selection: targets(&["S-b"]), ..Default::default() };
    story.write(|draft| drop(retirement::retire(draft, request).unwrap())).await;
    story.at(30, |agent| agent.gpus = vec![gpu(1, "spare")]).await;
    story.run_until(48).await;

    let expected = ["S-a|1|2|0|0|0|0|0", "S-b|1|0.25|1|0|1|1|0", "S-spare|1|0.75|0|0|0|0|0"];
    assert_eq!(story.failures("serial", 0..48).await, expected);
    assert_eq!(story.failures("serial", 24..48).await[1], "S-b|1|0|0|0|0|1|");
    assert_eq!(story.availability("node", 0..48).await, ["a|26|92.31|7.69|0|0|0|1|24|0"]);
}

#[tokio::test]
async fn a_repair_lasts_until_the_gpu_is_fit_again_and_counts_where_it_ends() {
    let mut story = Story::new(None).await;
    story.log_xid(18, 48).await;
    story.cordon("a").await;
    story.reboot(21).await;
    story.run_until(27).await;
    story.uncordon("a").await;
    story.run_until(48).await;

    assert_eq!(story.availability("node", 0..48).await, ["a|48|81.25|0|6.25|12.5|0|1|9|0"]);
    let by_day = ["2024-10-04|24|75|0|12.5|12.5|0|0||1", "2024-10-05|24|87.5|0|0|12.5|0|1|9|0"];
    assert_eq!(story.availability("day", 0..48).await, by_day);
}

#[tokio::test]
async fn a_card_that_is_taken_out_under_a_cordon_has_not_failed() {
    let mut story = Story::new(None).await;
    story.cordon("a").await;
    story.at(2, |agent| agent.gpus.clear()).await;
    story.at(5, |agent| agent.gpus = vec![gpu(1, "a")]).await;
    story.uncordon("a").await;
    story.run_until(10).await;
    assert_eq!(story.availability("node", 0..10).await, ["a|10|50|0|0|50|0|0||0"]);
    assert_eq!(story.failures("model", 0..10).await, ["H100|2|0.71|0|0|0|0|0"]);
}

#[tokio::test]
async fn time_in_which_a_node_was_not_heard_is_unknown_for_ever() {
    let mut story = Story::new(None).await;
    // Neither the node nor a server runs. It would have been stale after three hours.
    story.run_until(2).await;
    story.now_ms = 9 * HOUR;
    story.run_until(12).await;
    // Then only the server runs.
    story.agents.remove(0);
    story.run_until(20).await;

    let [keep_samples, keep_rollups] = [14, 400].map(|days| Duration::from_secs(days * 86_400));
    for age in [0, 40 * DAY] {
        let (retention, now_ms) = (Retention { keep_samples, keep_rollups }, START_MS + DAY + age);
        while story.service.store.delete_expired(retention, now_ms).await.unwrap() {}
        assert_eq!(story.availability("node", 0..20).await, ["a|20|50|0|0|0|50|0||0"]);
        assert_eq!(story.failures("node", 0..20).await[0], "a|1|0.42|0|0|0|0|0");
        assert_eq!(story.availability("health", 0..2).await, ["ok|2|100|0|0|0|0|0||0"]);
    }
}

#[tokio::test]
async fn a_backlog_leaves_no_gap_and_neither_does_a_clock_that_leaps_and_returns() {
    let mut story = Story::new(None).await;
    story.now_ms = 10 * HOUR;
    let backlog = story.agents[0].batch((1..=10).map(|hour| START_MS + hour * HOUR));
    story
        .write(|draft| {
            draft.moment.outages = std::iter::once(-10 * HOUR..0).collect();
            crate::ingest::staleness::record_stale_nodes(draft);
            deliver(draft, "a", backlog).unwrap();
        })
        .await;
    for time_ms in [300 * DAY, 11 * HOUR] {
        story.now_ms = time_ms;
        story.tick().await;
    }
    story.run_until(20).await;
    assert_eq!(story.availability("node", 0..20).await, ["a|20|100|0|0|0|0|0||0"]);
}

#[tokio::test]
async fn a_reboot_within_a_backlog_ends_a_fault_at_its_own_time() {
    let mut story = Story::new(None).await;
    story.log_xid(2, 48).await;
    let agent = &mut story.agents[0];
    let mut backlog = agent.batch((3..5).map(|hour| START_MS + hour * HOUR));
    agent.node.boot_id = Some("second".into());
    backlog.messages.extend(agent.batch((5..=10).map(|hour| START_MS + hour * HOUR)).messages);
    story.now_ms = 10 * HOUR;
    story.write(|draft| drop(deliver(draft, "a", backlog).unwrap())).await;
    assert_eq!(story.availability("node", 0..10).await, ["a|10|70|0|30|0|0|1|3|0"]);
}
