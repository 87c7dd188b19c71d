//! The one way to write: lock the counter, catch the view up, call pure functions, append, commit.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use gpuinv_model::time::now_ms;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    fleet::{Draft, Fleet},
    statistics::{Statistics, Tally},
    store::Store,
    uptime::{SHORTEST_STALL, Uptime},
};

/// Commits that can wait are this far apart, so that one serves many nodes.
const GROUP_SPACING: Duration = Duration::from_millis(250);
/// An agent sends its next batch only after the commit, so this sets how fast one backlog drains.
const BACKLOG_SPACING: Duration = Duration::from_millis(10);
const QUEUE_LENGTH: usize = 1024;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(45);

/// The most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    /// Someone is waiting for it.
    Now,
    /// More will follow once it is through.
    Backlog,
    /// It may wait for others.
    Grouped,
}

impl Pace {
    fn spacing(self) -> Duration {
        match self {
            Self::Now => Duration::ZERO,
            Self::Backlog => BACKLOG_SPACING,
            Self::Grouped => GROUP_SPACING,
        }
    }
}

/// The change may or may not have been committed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the server cannot write to its database: {0}")]
pub(crate) struct Unavailable(String);

/// Tells a change's author its result, once the commit is through.
type Reply = Box<dyn FnOnce() + Send>;

struct Job {
    pace: Pace,
    change: Box<dyn FnOnce(&mut Draft) -> Reply + Send>,
}

#[derive(Clone)]
pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    /// Most jobs can wait, and so do not wake the task that writes.
    hurry: Arc<Notify>,
    fleet: watch::Receiver<Arc<Fleet>>,
    last_failure: watch::Receiver<Unavailable>,
    pub statistics: Arc<Statistics>,
    pub uptime: Arc<Uptime>,
}

impl Writer {
    pub(crate) fn start(store: Store, fleet: Fleet) -> Self {
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let (publish, fleet) = watch::channel(Arc::new(fleet));
        let (failed, last_failure) = watch::channel(Unavailable("it is stopping".to_owned()));
        let statistics = Arc::<Statistics>::default();
        let uptime = Uptime::watch();
        let hurry = Arc::<Notify>::default();
        let queue = Queue { jobs: queue, hurry: Arc::clone(&hurry) };
        tokio::spawn(run(
            store,
            queue,
            publish,
            failed,
            Arc::clone(&statistics),
            Arc::clone(&uptime),
        ));
        Self { jobs, hurry, fleet, last_failure, statistics, uptime }
    }

    /// The fleet as last committed. It never changes, and holding it stalls nobody.
    pub(crate) fn fleet(&self) -> Arc<Fleet> {
        Arc::clone(&self.fleet.borrow())
    }

    /// The fleet, once its revision is no longer this one.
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
        pace: Pace,
        change: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (tell, told) = oneshot::channel();
        let change = Box::new(|draft: &mut Draft| -> Reply {
            let result = change(draft);
            // Its author may have left.
            Box::new(|| drop(tell.send(result)))
        });
        // A job that is dropped, here or later, shows as a closed `told`.
        let _ = self.jobs.send(Job { pace, change }).await;
        if pace != Pace::Grouped || self.jobs.capacity() == 0 {
            self.hurry.notify_one();
        }
        told.await.map_err(|_| self.last_failure.borrow().clone())
    }
}

async fn run(
    store: Store,
    mut queue: Queue,
    publish: watch::Sender<Arc<Fleet>>,
    failed: watch::Sender<Unavailable>,
    statistics: Arc<Statistics>,
    uptime: Arc<Uptime>,
) {
    let mut start = Instant::now();
    while let Some(mut group) = queue.gather(start).await {
        start = Instant::now();
        let fleet = Arc::clone(&publish.borrow());
        let mut replies = Vec::new();
        let committed =
            timeout(COMMIT_TIMEOUT, commit(&store, &fleet, &uptime, &mut group, &mut replies))
                .await;
        let committed = committed.unwrap_or_else(|elapsed| Err(elapsed.into()));
        statistics.commit_micros.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        if committed.is_ok() { &statistics.commits } else { &statistics.failed_commits }
            .fetch_add(1, Relaxed);
        match committed {
            Ok((fleet, tally)) => {
                publish.send_replace(Arc::new(fleet));
                statistics.add(tally);
                replies.into_iter().for_each(|reply| reply());
            }
            // The view is untouched. If the commit went through after all, the next one catches up.
            Err(error) => {
                uptime.note_outage(now_ms());
                failed.send_replace(Unavailable(error.root_cause().to_string()));
            }
        }
    }
}

struct Queue {
    jobs: mpsc::Receiver<Job>,
    hurry: Arc<Notify>,
}

impl Queue {
    /// The jobs for one commit, once the most urgent of them is due or the group is full.
    async fn gather(&mut self, last_commit: Instant) -> Option<Vec<Job>> {
        let mut group = vec![self.jobs.recv().await?];
        loop {
            let room = QUEUE_LENGTH - group.len();
            group.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()).take(room));
            let due = last_commit + group.iter().map(|job| job.pace).min()?.spacing();
            if group.len() == QUEUE_LENGTH || Instant::now() >= due {
                return Some(group);
            }
            let _ = timeout_at(due, self.hurry.notified()).await;
        }
    }
}

async fn commit(
    store: &Store,
    fleet: &Fleet,
    uptime: &Uptime,
    group: &mut Vec<Job>,
    replies: &mut Vec<Reply>,
) -> anyhow::Result<(Fleet, Tally)> {
    let asked_ms = now_ms();
    let mut transaction = store.lock().await?;
    if now_ms() - asked_ms >= SHORTEST_STALL {
        uptime.note_outage(now_ms());
    }
    let mut draft = Draft::new(&transaction.catch_up(fleet).await?, now_ms());
    replies.extend(group.drain(..).map(|job| (job.change)(&mut draft)));
    let (fleet, writes) = draft.finish();
    let tally = Tally::of(&writes);
    transaction.commit(writes).await?;
    Ok((fleet, tally))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::store::Location;

    async fn started() -> (Writer, Store, TempDir) {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&Location::Sqlite(folder.path().to_owned())).await.unwrap();
        (Writer::start(store.clone(), store.load().await.unwrap()), store, folder)
    }

    async fn until(time_ms: i64) {
        while now_ms() <= time_ms {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    #[tokio::test]
    async fn a_failed_write_is_an_outage() {
        let (writer, store, _folder) = started().await;
        let up_since_ms = writer.uptime.since_ms(now_ms());
        store.close().await;
        until(up_since_ms).await;
        assert!(writer.write(Pace::Now, |_| ()).await.is_err());
        assert!(writer.uptime.since_ms(now_ms()) > up_since_ms);
    }

    #[tokio::test]
    async fn the_jobs_that_waited_long_for_the_lock_know_of_that_outage() {
        let (writer, store, _folder) = started().await;
        let (lock, uptime) = (store.lock().await.unwrap(), Arc::clone(&writer.uptime));
        let freed_ms = now_ms() + 2 * SHORTEST_STALL;
        let job = writer.write(Pace::Now, move |draft| uptime.since_ms(draft.now_ms));
        let hold = async {
            until(freed_ms).await;
            drop(lock);
        };
        assert!(tokio::join!(job, hold).0.unwrap() > freed_ms);
    }
}
