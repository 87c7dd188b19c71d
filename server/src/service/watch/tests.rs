//! List plus watch against a fresh list, on the real store.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::StreamExt;
use gpuinv_model::{
    Metric,
    time::{DAY, SECOND},
};
use gpuinv_proto::v1::*;
use gpuinv_test_postgres::Database;

use super::*;
use crate::{
    health,
    ops::{cordons, labels, leases, resolutions, retirement},
    policy::Policy,
    service::parts::Parts,
    state::Draft,
    store::Retention,
    tasks,
    testing::*,
};

const FILTERS: [&str; 6] = [
    "",
    "available",
    "health != ok",
    "label.rack = a",
    "gpus_available >= 2",
    "obstacles = leased or driver = 2",
];

type List = BTreeMap<(String, String), Gpu>;

fn keyed(gpu: &Gpu) -> ((String, String), Gpu) {
    ((gpu.node.clone(), gpu.facts.as_ref().unwrap().slot.clone()), gpu.clone())
}

/// A store with its writer, and a clock.
struct World {
    feed: Feed,
    agents: Vec<Agent>,
    now_ms: i64,
    _place: Place,
}

impl World {
    async fn new(database: Option<Database>) -> Self {
        let (store, writer, place) = open_store(database).await;
        let feed = Feed {
            store,
            writer,
            reads: Reads::default(),
            progress_every: Duration::from_millis(2),
            max_lag: MAX_LAG,
        };
        let agent = |node| {
            let mut agent =
                Agent::new(node, [0, 1, 2].map(|bus| gpu(bus, &format!("{node}{bus}"))));
            agent.readings[Metric::ProcessCount] = Some(0);
            agent
        };
        Self { feed, agents: ["a", "b", "c"].map(agent).into(), now_ms: START_MS, _place: place }
    }

    fn ledger(&self) -> Ledger {
        self.feed.writer.fleet().ledger.clone()
    }

    fn list(&self, filter: &str) -> List {
        let ledger = self.ledger();
        let watched = Watched::new(&ledger, filter).unwrap();
        watched.list(&Fleet::ledger_only(ledger)).map(|gpu| keyed(&gpu)).collect()
    }

    async fn watch(
        &self,
        filter: &str,
        revision: u64,
    ) -> Result<Parts<WatchResponse>, RequestError> {
        let request =
            WatchRequest { filter: filter.to_owned(), after_revision: revision, epoch: 0 };
        self.feed.clone().watch(request, CancellationToken::new()).await
    }

    /// Advances one second, runs the background jobs, and makes a change, which may be refused.
    async fn change<T>(&mut self, change: impl FnOnce(&mut Draft) -> T + Send + 'static) {
        self.now_ms += SECOND;
        let now_ms = self.now_ms;
        let work = move |draft: &mut Draft| {
            (draft.now_ms, draft.moment) = (now_ms, now_ms.into());
            change(draft);
            tasks::run_once(draft);
            health::assess(draft, &Policy::default(), &Default::default());
        };
        self.feed.writer.write(Urgency::Now, work).await.unwrap();
    }

    async fn hear(&mut self, at: usize) {
        let agent = &mut self.agents[at];
        // A retired node is taken again only with an inventory.
        if self.feed.writer.fleet().ledger.node(&agent.name).is_none_or(|node| !node.joined) {
            agent.node.boot_id = Some(self.now_ms.to_string());
        }
        let (name, batch) = (agent.name.clone(), agent.batch([self.now_ms + SECOND]));
        self.change(move |draft| deliver(draft, &name, batch).unwrap()).await;
    }

    async fn claim(&mut self, target: String, ttl_ms: i64) {
        let request =
            AcquireLeaseRequest { targets: vec![target], ttl_ms, ..AcquireLeaseRequest::default() };
        self.change(|draft| leases::acquire(draft, request)).await;
    }

    async fn change_hardware(&mut self, random: &mut Rng) {
        let (at, bus) = (random.usize(..3), random.u8(..4));
        let take_out = |agent: &mut Agent| {
            let position = agent.gpus.iter().position(|gpu| gpu.slot == address(bus))?;
            Some(agent.gpus.remove(position))
        };
        let new = gpu(bus, &format!("new{}", self.now_ms));
        let (old, other) = (take_out(&mut self.agents[at]), (at + 1) % 3);
        let next = match random.u8(..9) {
            0 => None,
            1 => Some(new),
            // A move, which the other node tells of later or never.
            2 => take_out(&mut self.agents[other]),
            3 => {
                old.map(|old| GpuFacts { driver_version: Some(random.u8(1..3).to_string()), ..old })
            }
            4 => old.map(|old| GpuFacts { mig_enabled: Some(random.bool()), ..old }),
            5 => Some(bare_gpu(bus)),
            6 => {
                self.agents[at].log_xid(bus, [13, 48, 79][random.usize(..3)], self.now_ms);
                old
            }
            7 => {
                let process = Process { slot: address(bus), compute: true, ..Process::default() };
                self.agents[at].status.processes = Vec::from_iter(random.bool().then_some(process));
                old
            }
            _ => old.or(Some(new)),
        };
        self.agents[at].gpus.extend(next);
        self.hear(at).await;
    }

    async fn give_order(&mut self, random: &mut Rng) {
        let node = ["a", "b", "c"][random.usize(..3)];
        let target = if random.u8(..3) == 0 {
            node.to_owned()
        } else {
            format!("{node}/{}", address(random.u8(..4)))
        };
        let (selection, length_ms) = (targets(&[&target]), random.i64(1..30) * SECOND);
        match random.u8(..8) {
            0 => {
                let set =
                    [("rack".to_owned(), random.choice(["a", "b"]).unwrap().to_owned())].into();
                let request =
                    LabelRequest { selection: targets(&[node]), set, ..LabelRequest::default() };
                self.change(|draft| labels::label(draft, request)).await;
            }
            1 => {
                let ttl_ms = random.bool().then_some(length_ms);
                let request = CordonRequest {
                    selection,
                    reason: "test".into(),
                    ttl_ms,
                    ..CordonRequest::default()
                };
                self.change(|draft| cordons::cordon(draft, request)).await;
            }
            2 => {
                let request = UncordonRequest { selection, ..UncordonRequest::default() };
                self.change(|draft| cordons::uncordon(draft, request)).await;
            }
            3 | 4 => self.claim(target, length_ms).await,
            5 => {
                let id =
                    self.ledger().leases().map(|lease| lease.id.clone()).min().unwrap_or_default();
                let request = ReleaseLeaseRequest { id, ..ReleaseLeaseRequest::default() };
                self.change(|draft| leases::release(draft, request)).await;
            }
            6 => {
                let request = ResolveRequest {
                    selection,
                    resolution: Resolution::Accept.into(),
                    ..ResolveRequest::default()
                };
                self.change(|draft| resolutions::resolve(draft, request)).await;
            }
            _ => {
                let request = RetireRequest { selection, ..RetireRequest::default() };
                self.change(|draft| retirement::retire(draft, request)).await;
            }
        }
    }

    async fn step(&mut self, random: &mut Rng) {
        match random.u8(..20) {
            0 => {
                self.now_ms += 4 * INTERVAL;
                self.change(|_| ()).await;
            }
            1..5 => self.hear(random.usize(..3)).await,
            5..12 => self.change_hardware(random).await,
            _ => self.give_order(random).await,
        }
    }
}

/// The responses with changes, up to a revision.
async fn read(watch: &mut Parts<WatchResponse>, up_to: u64) -> Vec<WatchResponse> {
    let mut changes = Vec::new();
    loop {
        let response = watch.next().await.unwrap().unwrap();
        let revision = response.revision;
        changes
            .extend(Some(response).filter(|it| !it.updated.is_empty() || !it.removed.is_empty()));
        if revision >= up_to {
            return changes;
        }
    }
}

fn apply(list: &mut List, response: &WatchResponse) {
    for (key, gpu) in response.updated.iter().map(keyed) {
        assert_ne!(list.insert(key, gpu.clone()), Some(gpu), "it was told twice");
    }
    for (key, _) in response.removed.iter().map(keyed) {
        assert!(list.remove(&key).is_some(), "{key:?} was not listed");
    }
}

/// A watch that follows along must equal a fresh list after each commit. One that begins later, at
/// any revision, also within a commit, must then be told exactly what the first was told.
async fn list_plus_watch_equals_a_fresh_list(seed: u64, database: Option<Database>) {
    let (mut world, mut random) = (World::new(database).await, Rng::with_seed(seed));
    let mut watches = Vec::new();
    for filter in FILTERS {
        watches.push((filter, world.watch(filter, 0).await.unwrap(), List::new(), Vec::new()));
    }
    for step in 0..100 {
        world.step(&mut random).await;
        for (filter, watch, list, told) in &mut watches {
            let news = read(watch, world.ledger().revision).await;
            news.iter().for_each(|response| apply(list, response));
            told.extend(news);
            assert_eq!(*list, world.list(filter), "seed {seed}, step {step}, '{filter}'");
        }
    }
    let last = world.ledger().revision;
    assert!(watches[0].3.len() > 30, "too little happened");
    for revision in 0..=last {
        let (filter, _, _, told) = &watches[(revision + seed) as usize % FILTERS.len()];
        assert!(told.is_sorted_by(|a, b| a.revision < b.revision));
        let resumed = read(&mut world.watch(filter, revision).await.unwrap(), last).await;
        let rest = &told[told.partition_point(|response| response.revision <= revision)..];
        assert_eq!(resumed, rest, "seed {seed}, from {revision}, '{filter}'");
    }
}

#[tokio::test]
async fn list_plus_watch_equals_a_fresh_list_on_sqlite() {
    for seed in 0..6 {
        list_plus_watch_equals_a_fresh_list(seed, None).await;
    }
}

#[tokio::test]
async fn list_plus_watch_equals_a_fresh_list_on_postgres() {
    for seed in 6..8 {
        let Some(database) = Database::create() else { return };
        list_plus_watch_equals_a_fresh_list(seed, Some(database)).await;
    }
}

#[track_caller]
fn assert_told_to_list_again(error: Option<RequestError>) {
    let error = error.unwrap();
    assert!(matches!(error, RequestError::OutOfRange(_)));
    assert!(error.to_string().contains("list again"), "{error}");
}

#[tokio::test]
async fn a_watcher_that_lags_stalls_nobody_and_is_told_to_list_again() {
    let mut world = World::new(None).await;
    world.hear(0).await;
    world.feed.max_lag = 5;
    let first = world.ledger().revision;
    let mut unread = world.watch("", first).await.unwrap();
    for version in 0..40 {
        world.agents[0].gpus[0].driver_version = Some(version.to_string());
        world.hear(0).await;
    }
    assert_told_to_list_again(world.watch("", first).await.err());
    let end = loop {
        match unread.next().await.unwrap() {
            Ok(response) => assert!(response.revision < world.ledger().revision),
            Err(error) => break error,
        }
    };
    assert_told_to_list_again(Some(end));
}

#[tokio::test]
async fn a_stalled_watcher_frees_its_old_ledger_and_misses_nothing() {
    let mut world = World::new(None).await;
    world.hear(0).await;
    let mut list = world.list("");
    let old_node = Arc::downgrade(world.ledger().node("a").unwrap());
    // Its first changes are made, and stay unread.
    let mut stalled = world.watch("", 0).await.unwrap();
    world.agents[0].gpus[0].driver_version = Some("570.1".into());
    world.hear(0).await;
    while old_node.strong_count() > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let news = read(&mut stalled, world.ledger().revision).await;
    apply(&mut list, news.last().unwrap());
    assert_eq!(list, world.list(""));
}

#[tokio::test]
async fn a_revision_whose_changes_are_pruned_means_list_again() {
    for database in [None].into_iter().chain(Database::create().map(Some)) {
        let mut world = World::new(database).await;
        world.hear(0).await;
        world.claim("a".into(), SECOND).await;
        let leased = world.ledger().revision;
        world.hear(0).await;
        let ended = world.ledger().revision;
        world.claim("a/0".into(), DAY).await;
        let retention = Retention { keep_samples: Duration::MAX, keep_rollups: Duration::MAX };
        for (days, is_kept) in [(29, true), (31, false)] {
            world.feed.store.delete_expired(retention, START_MS + days * DAY).await.unwrap();
            assert_eq!(world.watch("", leased).await.is_ok(), is_kept);
        }
        assert_told_to_list_again(world.watch("", leased).await.err());
        let news = read(&mut world.watch("available", ended).await.unwrap(), ended + 1).await;
        assert_eq!(news[0].removed.len(), 1);
    }
}

#[tokio::test]
async fn a_revision_of_another_store_means_list_again() {
    let world = World::new(None).await;
    assert_told_to_list_again(world.watch("", 1).await.err());
    let epoch = world.feed.writer.fleet().epoch ^ 1;
    let request = WatchRequest { epoch, ..WatchRequest::default() };
    assert_told_to_list_again(
        world.feed.clone().watch(request, CancellationToken::new()).await.err(),
    );
}

#[tokio::test]
async fn a_filter_on_samples_is_refused() {
    let error = World::new(None).await.watch("temp > 80", 0).await.err().unwrap();
    assert!(matches!(error, RequestError::Invalid(_)));
}

#[tokio::test]
async fn a_large_revision_comes_in_parts_of_which_the_last_names_it() {
    let mut world = World::new(None).await;
    let wordy =
        |bus: u8| GpuFacts { part_number: Some("x".repeat(200)), ..gpu(bus, &bus.to_string()) };
    world.agents[0].gpus = (0..=255).map(wordy).collect();
    world.agents[0].node.labels =
        (0..40).map(|key| (format!("key{key}"), "x".repeat(60))).collect();
    world.hear(0).await;
    let parts = read(&mut world.watch("", 0).await.unwrap(), 1).await;
    let revisions = Vec::from_iter(parts.iter().map(|part| part.revision));
    assert_eq!(revisions, [vec![0; parts.len().max(2) - 1], vec![1]].concat());
    assert_eq!(parts.iter().map(|part| part.updated.len()).sum::<usize>(), 256);
}
