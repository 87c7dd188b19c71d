//! One suite, which runs against both databases.

use std::ops::Range;

use gpuinv_model::{
    Metric,
    time::{DAY, HOUR},
};
use gpuinv_proto::v1::Batch;

use super::{Location, Store, on_either};
use crate::{
    state::{Draft, Fleet},
    tasks,
    testing::*,
};

/// Late enough for every tick of these tests to lie in the past.
/// A gauge with room for the number of any tick.
const MARK: Metric = Metric::PcieTx;
const MARK_OF_TICK_0: i64 = 1000;
const NOW_MS: i64 = START_MS + DAY;

macro_rules! on_both_locations {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&super::Location::Sqlite(folder.path().to_owned())).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                let Some(database) = gpuinv_test_postgres::Database::create() else { return };
                super::$test(&super::Location::Postgres(database.url())).await;
            }
        )*}
    };
}

mod history;

on_both_locations![
    everything_is_there_after_a_restart_and_after_trimming,
    what_was_not_committed_leaves_nothing,
    a_record_holds_between_two_revisions,
    a_view_that_fell_behind_catches_up,
    a_reader_gets_each_sample_once_while_blocks_are_sealed,
    a_store_of_a_newer_version_is_refused,
];

struct Server {
    store: Store,
    fleet: Fleet,
}

impl Server {
    async fn open(location: &Location) -> Self {
        let store = Store::open(location).await.unwrap();
        Self { fleet: store.load().await.unwrap(), store }
    }

    async fn restart(self, location: &Location) -> Self {
        self.store.close().await;
        drop(self.store);
        let restarted = Self::open(location).await;
        assert_eq!(restarted.fleet, self.fleet);
        restarted
    }

    async fn change<T>(&mut self, now_ms: i64, change: impl FnOnce(&mut Draft) -> T) -> T {
        let mut transaction = self.store.lock().await.unwrap();
        let mut draft = Draft::new(&transaction.catch_up(&self.fleet).await.unwrap(), now_ms);
        let result = change(&mut draft);
        let writes;
        (self.fleet, writes) = draft.finish();
        transaction.commit(writes).await.unwrap();
        result
    }

    /// Each tick carries its number in `MARK`.
    async fn hear(&mut self, agent: &mut Agent, ticks: Range<i64>) {
        let message = |tick| {
            agent.readings[MARK] = Some(MARK_OF_TICK_0 + tick);
            agent.message(START_MS + tick * INTERVAL)
        };
        let batch =
            Batch { messages: ticks.map(message).collect(), run: agent.run, ..Batch::default() };
        assert_eq!(
            self.change(NOW_MS, |draft| deliver(draft, &agent.name, batch)).await.unwrap(),
            [""; 0]
        );
    }

    async fn trim(&self) {
        self.store
            .trim_journal(self.fleet.epoch, self.fleet.live.oldest_needed_position())
            .await
            .unwrap();
    }

    async fn tick_numbers(&self, fleet: &Fleet, node: &str) -> Vec<i64> {
        let mut blocks = self.store.blocks(node, fleet.live.node(node).unwrap(), &(0..i64::MAX));
        let mut all = Vec::new();
        while let Some(samples) = blocks.next().await.unwrap() {
            for (tick, time_ms) in samples.times_ms.iter().enumerate() {
                let mark = samples.readings(samples.layout.gpu(0).unwrap(), tick)[MARK];
                all.extend(mark.map(|mark| mark - MARK_OF_TICK_0));
                assert_eq!(all.last(), Some(&((time_ms - START_MS) / INTERVAL)));
            }
        }
        all
    }

    async fn count(&self, sql: &'static str) -> i64 {
        on_either!(&self.store.writer, |pool| sqlx::query_scalar(sql).fetch_one(pool).await)
            .unwrap()
    }
}

async fn everything_is_there_after_a_restart_and_after_trimming(location: &Location) {
    let mut server = Server::open(location).await;
    let (mut busy, mut quiet) =
        (Agent::new("busy", [gpu(1, "a"), gpu(2, "b")]), Agent::new("quiet", [gpu(1, "c")]));
    busy.node.os = Some("'); DROP TABLE records; --\0".into());
    server.hear(&mut quiet, 0..2).await;
    server.hear(&mut busy, 0..500).await;
    busy.gpus[0].serial = Some("corrected".into());
    busy.log_xid(2, 79, START_MS);
    busy.gpus.pop();
    server.hear(&mut busy, 500..1000).await;
    server.hear(&mut busy, 1000..1001).await;
    server.trim().await;
    let mut server = server.restart(location).await;
    assert_eq!(server.tick_numbers(&server.fleet, "busy").await, Vec::from_iter(0..1001));

    server.change(NOW_MS + 2 * HOUR, tasks::run_once).await;
    server.trim().await;
    assert_eq!(server.count("SELECT count(*) FROM journal").await, 0);
    let mut server = server.restart(location).await;
    server.hear(&mut quiet, 2..4).await;
    assert_eq!(server.tick_numbers(&server.fleet, "quiet").await, [0, 1, 2, 3]);
    assert_eq!(server.fleet.live.node("quiet").unwrap().lost_messages, 0);
}

async fn what_was_not_committed_leaves_nothing(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", [gpu(1, "a")]);
    server.hear(&mut agent, 0..1).await;
    agent.gpus.clear();
    let mut draft = Draft::new(&server.fleet, NOW_MS);
    deliver(&mut draft, "n", agent.batch([START_MS + INTERVAL])).unwrap();
    let (_, mut writes) = draft.finish();
    // The journal's row, which is written after the records, now collides with the first.
    writes.position = 1;
    assert!(server.store.lock().await.unwrap().commit(writes).await.is_err());
    server.restart(location).await;
}

async fn a_record_holds_between_two_revisions(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", []);
    let message = |tick: i64| {
        agent.node.kernel = Some(tick.to_string());
        agent.message(tick)
    };
    let mut messages: Vec<_> = (1..=3).map(message).collect();
    for messages in [messages.drain(..1).collect(), messages] {
        server
            .change(NOW_MS, |draft| {
                deliver(draft, "n", Batch { run: 1, messages, ..Batch::default() })
            })
            .await
            .unwrap();
    }
    let sql = "SELECT since_revision, until_revision, until_ms FROM records WHERE key = 'node/n' ORDER BY 1";
    let held: Vec<(i64, Option<i64>, Option<i64>)> =
        on_either!(&server.store.readers, |pool| sqlx::query_as(sql).fetch_all(pool).await)
            .unwrap();
    assert_eq!(held, [(1, Some(2), Some(2)), (2, Some(3), Some(3)), (3, None, None)]);
}

async fn a_view_that_fell_behind_catches_up(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", [gpu(1, "a")]);
    server.hear(&mut agent, 0..1).await;
    let behind = || Server { store: server.store.clone(), fleet: server.fleet.clone() };
    let (mut tailing, mut overtaken) = (behind(), behind());
    agent.gpus = vec![gpu(2, "a")];
    for ticks in [1..400, 400..800, 800..801] {
        server.hear(&mut agent, ticks).await;
    }
    tailing.change(NOW_MS, |_| ()).await;
    server.trim().await;
    overtaken.change(NOW_MS, |_| ()).await;
    assert_eq!((&tailing.fleet, &overtaken.fleet), (&server.fleet, &server.fleet));
}

async fn a_reader_gets_each_sample_once_while_blocks_are_sealed(location: &Location) {
    let mut server = Server::open(location).await;
    let mut agent = Agent::new("n", [gpu(1, "a")]);
    // More blocks than one read takes.
    for tick in 0..40 {
        agent.gpus = vec![gpu(tick as u8, "a")];
        server.hear(&mut agent, tick..tick + 1).await;
    }
    let snapshot = server.fleet.clone();
    server.hear(&mut agent, 40..500).await;
    assert_eq!(server.tick_numbers(&snapshot, "n").await, Vec::from_iter(0..40));
}

async fn a_store_of_a_newer_version_is_refused(location: &Location) {
    let server = Server::open(location).await;
    let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
               SELECT 9999, description, success, checksum, 0 FROM _sqlx_migrations LIMIT 1 RETURNING version";
    server.count(sql).await;
    server.store.close().await;
    drop(server);
    let error = Store::open(location).await.err().unwrap().to_string();
    assert!(error.contains("newer gpuinv (schema 9999)") && error.contains("upgrade"), "{error}");
}

#[tokio::test]
async fn a_second_server_on_one_sqlite_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let location = Location::Sqlite(folder.path().to_owned());
    let _first = Store::open(&location).await.unwrap();
    assert!(Store::open(&location).await.err().unwrap().to_string().contains("another server"));
}
