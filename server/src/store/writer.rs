//! The single writer: the only code that appends to the ledger and the journal.
//!
//! A change is a pure function on a [`Draft`]. For each commit, the writer locks the store's `head` row,
//! catches up with other servers, applies the queued changes in order, and appends what they wrote.
//!
//! # Invariants
//!
//! - **Group commit.** One transaction holds all queued changes, so that one disk flush serves many nodes.
//!   The most urgent change decides when it starts. A full queue makes callers wait (backpressure).
//! - **Acknowledged means committed.** [`Writer::write`] returns `Ok` only after the commit, and after
//!   the new snapshot is published. After an error, the change may or may not have been committed.
//! - **Snapshots.** Readers get an immutable [`Fleet`] as of one commit. They never see a draft, and never
//!   block the writer. A failed commit leaves the published snapshot as it was.
//! - **Serial order.** The lock on `head` orders the commits of all servers that share a store, so each
//!   change sees all earlier ones.
//! - **Fencing.** Revisions only grow, so a lease's revision is a fencing token. If the database has lost
//!   one of this server's commits, as in a failover, the writer begins a new epoch above all revisions
//!   that it has shown (`epoch.rs`).
//! - **Heartbeat.** An idle writer commits once a second, which keeps [`Readiness`] and the snapshot current.

use std::{
    mem::take,
    panic::resume_unwind,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use gpuinv_model::time::millis;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::spawn_blocking,
    time::{Instant, timeout, timeout_at},
};
use tracing::warn;

use super::{
    Receipt, Store,
    readiness::{NO_ANSWER, Readiness},
    statistics::{Statistics, Tally},
};
use crate::{
    clock::{Clock, MIN_STALL},
    state::{Draft, Fleet, Writes},
};

/// The group commit interval for changes that can wait.
const GROUP_SPACING: Duration = Duration::from_millis(250);
/// An agent sends its next batch only after the commit, so this sets how fast one backlog drains.
const SOON_SPACING: Duration = Duration::from_millis(10);
/// A commit writes four pages or so to disk, however little it holds. So routine ticks wait for this
/// many to gather, or for this long.
const MIN_ROUTINE_JOBS: usize = 48;
const MAX_ROUTINE_SPACING: Duration = Duration::from_secs(5);
/// A read first commits the routine ticks that have waited for longer than this.
const MAX_READ_LAG: Duration = Duration::from_millis(600);
const QUEUE_LENGTH: usize = 1024;
/// An idle server commits this often, to prove that it can write and to catch up with other servers.
const IDLE_SPACING: Duration = Duration::from_secs(1);
/// After a failure, a write waits this long for the next idle commit to show that the database works.
const RECOVERY_WAIT: Duration = Duration::from_millis(1500);
/// A restored store may have lost renewals, so a restore counts as an outage as long as the longest lease.
const MAX_LOST_SPAN: Duration = Duration::from_hours(30 * 24);
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// The first and the longest commit timeout. It doubles after each timeout, since reloading a large fleet is slow.
const COMMIT_TIMEOUTS: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(120));

/// How soon a change must be committed. The most urgent is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// A client is waiting for the result.
    Now,
    /// Watchers want to know of it, or an agent sends more of its backlog after the commit.
    Soon,
    /// The change can wait for the next group commit.
    Grouped,
    /// Only samples, which can wait for up to this long while nobody reads them.
    Routine(Duration),
}

impl Urgency {
    fn spacing(self, jobs: usize) -> Duration {
        match self {
            Self::Now => Duration::ZERO,
            Self::Soon => SOON_SPACING,
            Self::Routine(limit) if jobs < MIN_ROUTINE_JOBS => {
                limit.clamp(GROUP_SPACING, MAX_ROUTINE_SPACING)
            }
            Self::Grouped | Self::Routine(_) => GROUP_SPACING,
        }
    }
}

/// The change may or may not have been committed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the server cannot write to its database: {0}")]
pub(crate) struct Unavailable(String);

/// Sends a change's result to its caller, after the commit.
type Reply = Box<dyn FnOnce() + Send>;

struct Job {
    urgency: Urgency,
    change: Box<dyn FnOnce(&mut Draft) -> Reply + Send>,
}

#[derive(Clone)]
pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    /// Wakes the writer's task for an urgent job or a full queue.
    hurry: Arc<Notify>,
    /// When the oldest job that waits for its commit to begin came.
    waiting_since: watch::Receiver<Option<Instant>>,
    fleet: watch::Receiver<Arc<Fleet>>,
    last_failure: watch::Receiver<Unavailable>,
    pub statistics: Arc<Statistics>,
    pub clock: Clock,
    pub readiness: Readiness,
}

impl Writer {
    pub(crate) fn start(store: Store, fleet: Fleet, clock: Clock) -> Self {
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let (publish, fleet) = watch::channel(Arc::new(fleet));
        let (failed, last_failure) = watch::channel(Unavailable("it is stopping".to_owned()));
        let (statistics, hurry) = (Arc::<Statistics>::default(), Arc::<Notify>::default());
        let readiness = Readiness::new(clock.clone(), Arc::clone(&statistics));
        let task = Task {
            receipt: store.is_shared().then(Receipt::new),
            store,
            publish,
            failed,
            statistics: Arc::clone(&statistics),
            clock: clock.clone(),
            readiness: readiness.clone(),
            commit_timeout: COMMIT_TIMEOUTS.0,
        };
        let queue = Queue {
            jobs: queue,
            hurry: Arc::clone(&hurry),
            waiting_since: watch::Sender::default(),
        };
        let waiting_since = queue.waiting_since.subscribe();
        tokio::spawn(task.run(queue));
        Self { jobs, hurry, waiting_since, fleet, last_failure, statistics, clock, readiness }
    }

    /// The snapshot of the last commit. It is immutable, and holding it blocks nobody.
    pub(crate) fn fleet(&self) -> Arc<Fleet> {
        Arc::clone(&self.fleet.borrow())
    }

    /// Whether ticks have been held back for so long that a reader should have them committed first.
    pub(crate) fn is_behind(&self) -> bool {
        self.waiting_since.borrow().is_some_and(|since| since.elapsed() > MAX_READ_LAG)
    }

    /// Waits for a snapshot whose revision is not `revision`.
    pub(crate) async fn fleet_after(&self, revision: u64) -> Result<Arc<Fleet>, Unavailable> {
        let mut fleet = self.fleet.clone();
        let newer = fleet.wait_for(|fleet| fleet.ledger.revision != revision).await;
        newer.map(|fleet| Arc::clone(&fleet)).map_err(|_| self.last_failure.borrow().clone())
    }

    /// Resolves if the task that writes has died, after which the server is of no use.
    pub(crate) async fn failed(&self) {
        self.jobs.closed().await;
    }

    /// Resolves once the change is committed and can be read.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        urgency: Urgency,
        change: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.result(self.submit(urgency, change).await?).await
    }

    /// Queues a change. Its commit wakes the caller only if that waits for the [`Self::result`].
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        urgency: Urgency,
        change: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> Result<Submitted<T>, Unavailable> {
        // A caller is better off with another server than in the queue of one that cannot write.
        if self.readiness.has_failed()
            && timeout(RECOVERY_WAIT, self.readiness.until(true)).await.is_err()
        {
            return Err(self.last_failure.borrow().clone());
        }
        let (sender, receiver) = oneshot::channel();
        let change = Box::new(|draft: &mut Draft| -> Reply {
            let result = change(draft);
            // The caller may have gone.
            Box::new(|| drop(sender.send(result)))
        });
        // A job that is dropped, here or later, shows as a closed `receiver`.
        let _ = self.jobs.send(Job { urgency, change }).await;
        if urgency < Urgency::Grouped || self.jobs.capacity() == 0 {
            self.hurry.notify_one();
        }
        Ok(Submitted(receiver))
    }

    pub(crate) async fn result<T>(&self, submitted: Submitted<T>) -> Result<T, Unavailable> {
        submitted.0.await.map_err(|_| self.last_failure.borrow().clone())
    }
}

/// A change in the queue.
pub(crate) struct Submitted<T>(oneshot::Receiver<T>);

impl<T> Submitted<T> {
    pub(crate) fn is_committed(&self) -> bool {
        !self.0.is_empty()
    }
}

/// The one task that writes.
struct Task {
    store: Store,
    publish: watch::Sender<Arc<Fleet>>,
    failed: watch::Sender<Unavailable>,
    statistics: Arc<Statistics>,
    clock: Clock,
    readiness: Readiness,
    /// `None` for a store that cannot be restored while the server runs.
    receipt: Option<Receipt>,
    commit_timeout: Duration,
}

impl Task {
    async fn run(mut self, mut queue: Queue) {
        let (mut start, mut last_success) = (Instant::now(), Instant::now());
        let mut last_probe = None::<Instant>;
        while let Some(mut group) = queue.gather(start).await {
            start = Instant::now();
            let mut replies = Vec::new();
            let readiness = self.readiness.clone();
            let committed = readiness.watch_for_stall(self.commit(&mut group, &mut replies)).await;
            self.statistics.commit_micros.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
            match committed {
                Ok((fleet, tally)) => {
                    self.statistics.commits.fetch_add(1, Relaxed);
                    self.publish.send_replace(Arc::new(fleet));
                    self.statistics.add(tally);
                    last_success = Instant::now();
                    if !readiness.has_failed() {
                        readiness.set_ready();
                    } else if last_probe.is_none_or(|last| last.elapsed() >= IDLE_SPACING) {
                        last_probe = Some(Instant::now());
                        self.probe_room().await;
                    }
                    replies.into_iter().for_each(|reply| reply());
                }
                // The snapshot is unchanged. If the commit succeeded after all, the next one catches up.
                Err(error) => {
                    let cause = match error.downcast_ref() {
                        Some(sqlx::Error::PoolTimedOut) => NO_ANSWER.to_owned(),
                        _ => error.root_cause().to_string(),
                    };
                    self.statistics.failed_commits.fetch_add(1, Relaxed);
                    self.store.distrust_connections();
                    self.clock.note_outage(last_success.elapsed());
                    readiness.set_failed(&cause);
                    self.failed.send_replace(Unavailable(cause));
                }
            }
        }
    }

    async fn probe_room(&self) {
        match timeout(LOCK_TIMEOUT, self.store.probe_room()).await {
            Ok(Ok(())) => self.readiness.set_ready(),
            _ => self.store.distrust_connections(),
        }
    }

    async fn commit(
        &mut self,
        group: &mut Vec<Job>,
        replies: &mut Vec<Reply>,
    ) -> anyhow::Result<(Fleet, Tally)> {
        let asked = Instant::now();
        let mut transaction =
            timeout(LOCK_TIMEOUT, self.store.lock()).await.ok().context(NO_ANSWER)??;
        let known = Arc::clone(&self.publish.borrow());
        let note_stall = |since: Instant| {
            if millis(since.elapsed()) >= MIN_STALL {
                self.clock.note_outage(since.elapsed());
            }
        };
        let commit = async {
            let mut lost_commits = false;
            if let Some(receipt) = self.receipt
                && transaction.has_lost(receipt, &known).await?
            {
                transaction.begin_epoch_after(&known).await?;
                lost_commits = true;
            }
            let fleet = transaction.catch_up(&known).await?;
            note_stall(asked);
            if fleet.epoch != known.epoch {
                self.clock.note_outage(MAX_LOST_SPAN);
            }
            if transaction.time.steady_ms == 0 {
                transaction.time.steady_ms = first_steady_ms(&fleet, self.clock.now_ms());
            }
            let moment;
            (moment, transaction.time) = self.clock.advance(transaction.time);
            let (fleet, writes, results) = apply(Draft::new(&fleet, moment), take(group)).await?;
            *replies = results;
            let tally = Tally::new(&writes);
            if let Some(receipt) = self.receipt {
                let receipt = transaction.sign(receipt).await?;
                transaction.commit(writes).await?;
                self.receipt = Some(receipt);
            } else {
                transaction.commit(writes).await?;
            }
            note_stall(asked);
            if lost_commits {
                warn!(
                    "the database has lost commits, as in a failover; watchers list again, and agents send again what it lacks"
                );
            }
            Ok((fleet, tally))
        };
        let Ok(committed) = timeout(self.commit_timeout, commit).await else {
            self.commit_timeout = (2 * self.commit_timeout).min(COMMIT_TIMEOUTS.1);
            anyhow::bail!(NO_ANSWER);
        };
        self.commit_timeout = COMMIT_TIMEOUTS.0;
        committed
    }
}

/// Runs on a thread of its own. On one of the runtime's, it could keep the network from being polled.
async fn apply(mut draft: Draft, group: Vec<Job>) -> anyhow::Result<(Fleet, Writes, Vec<Reply>)> {
    let applied = spawn_blocking(move || {
        let replies = group.into_iter().map(|job| (job.change)(&mut draft)).collect();
        let (fleet, writes) = draft.finish();
        (fleet, writes, replies)
    });
    applied.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(stopping) => stopping.into(),
    })
}

/// Starts steady time at the store's last write, since no server has seen the time after that pass.
fn first_steady_ms(fleet: &Fleet, now_ms: i64) -> i64 {
    let heard = fleet.live.nodes().map(|(_, node)| node.heard_ms);
    let leased = fleet.ledger.leases().map(|lease| lease.since_ms);
    heard.chain(leased).filter(|time_ms| (1..=now_ms).contains(time_ms)).max().unwrap_or(now_ms)
}

struct Queue {
    jobs: mpsc::Receiver<Job>,
    hurry: Arc<Notify>,
    waiting_since: watch::Sender<Option<Instant>>,
}

impl Queue {
    /// The jobs for one commit, once the most urgent of them is due or the group is full.
    /// There are none if the server is idle.
    async fn gather(&mut self, last_commit: Instant) -> Option<Vec<Job>> {
        let Ok(first) = timeout_at(last_commit + IDLE_SPACING, self.jobs.recv()).await else {
            return Some(Vec::new());
        };
        let mut group = vec![first?];
        self.waiting_since.send_replace(Some(Instant::now()));
        loop {
            let room = QUEUE_LENGTH - group.len();
            group.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()).take(room));
            let due = last_commit + group.iter().map(|job| job.urgency).min()?.spacing(group.len());
            if group.len() == QUEUE_LENGTH || Instant::now() >= due {
                self.waiting_since.send_replace(None);
                return Some(group);
            }
            // Jobs that can wait wake nobody, so look for them at each interval.
            let intervals = (millis(last_commit.elapsed()) / millis(GROUP_SPACING)) as u32 + 1;
            let next_look = due.min(last_commit + GROUP_SPACING * intervals);
            let _ = timeout_at(next_look, self.hurry.notified()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::store::Location;

    async fn started() -> (Writer, Store, TempDir) {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&Location::Sqlite(folder.path().to_owned())).await.unwrap();
        let writer = Writer::start(store.clone(), store.load().await.unwrap(), Clock::default());
        (writer, store, folder)
    }

    #[tokio::test]
    async fn an_idle_server_finds_out_that_it_cannot_write() {
        let (writer, store, _folder) = started().await;
        store.close().await;
        writer.readiness.until(false).await;
        assert!(writer.readiness.failure().unwrap().cause.contains("closed pool"));
    }

    #[tokio::test]
    async fn a_long_wait_for_the_lock_is_an_outage_and_the_jobs_that_waited_know_of_it() {
        let (writer, store, _folder) = started().await;
        let lock = store.lock().await.unwrap();
        let job = writer.write(Urgency::Now, |draft| draft.moment.uptime_ms());
        let hold = async {
            writer.readiness.until(false).await;
            drop(lock);
        };
        assert!(tokio::join!(job, hold).0.unwrap() < MIN_STALL);
        assert!(writer.readiness.failure().is_none());
    }

    #[tokio::test]
    async fn a_reader_can_tell_that_routine_ticks_are_held_back() {
        let (writer, _store, _folder) = started().await;
        writer.write(Urgency::Now, |_| ()).await.unwrap();
        let read = async {
            while !writer.is_behind() {
                tokio::time::sleep(SOON_SPACING).await;
            }
            writer.write(Urgency::Now, |draft| draft.now_ms).await
        };
        let tick = writer.write(Urgency::Routine(Duration::MAX), |draft| draft.now_ms);
        let (tick_ms, read_ms) = tokio::join!(tick, read);
        assert_eq!(tick_ms.unwrap(), read_ms.unwrap());
        assert!(!writer.is_behind());
    }

    #[tokio::test(start_paused = true)]
    async fn a_group_is_committed_when_its_most_urgent_job_is_due_or_it_is_full() {
        use Urgency::*;
        let (sender, jobs) = mpsc::channel(QUEUE_LENGTH);
        let mut queue =
            Queue { jobs, hurry: Arc::default(), waiting_since: watch::Sender::default() };
        let routine = Routine(2 * IDLE_SPACING);
        for (urgencies, wait) in [
            (vec![], IDLE_SPACING),
            (vec![Grouped, Grouped], GROUP_SPACING),
            (vec![routine, Routine(Duration::MAX)], 2 * IDLE_SPACING),
            (vec![Routine(Duration::MAX)], MAX_ROUTINE_SPACING),
            (vec![routine, Grouped], GROUP_SPACING),
            (vec![routine; MIN_ROUTINE_JOBS], GROUP_SPACING),
            (vec![Grouped, Soon], SOON_SPACING),
            (vec![Grouped, Now, Soon], Duration::ZERO),
            (vec![Grouped; QUEUE_LENGTH], Duration::ZERO),
        ] {
            for &urgency in &urgencies {
                let job = Job { urgency, change: Box::new(|_| Box::new(|| ())) };
                assert!(sender.try_send(job).is_ok());
            }
            let start = Instant::now();
            let group = queue.gather(start).await.unwrap();
            assert_eq!((group.len(), start.elapsed()), (urgencies.len(), wait));
        }
    }
}
