//! The one way to write: lock the counter, catch the view up, call pure functions, append, commit.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use gpuinv_model::time::now_ms;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    fleet::{Draft, Fleet},
    statistics::Statistics,
    store::Store,
};

/// Commits that can wait are this far apart, so that one serves many nodes.
const GROUP_SPACING: Duration = Duration::from_millis(250);
/// A group with this many messages does not wait for more.
const FULL_GROUP: usize = 10_000;
const QUEUE_LENGTH: usize = 1024;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// It may wait for others. The number is of messages.
    Grouped(usize),
    /// Someone is waiting for it.
    Now,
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
    fleet: watch::Receiver<Arc<Fleet>>,
    last_failure: watch::Receiver<Unavailable>,
    pub statistics: Arc<Statistics>,
}

impl Writer {
    pub(crate) fn start(store: Store, fleet: Fleet) -> Self {
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let (publish, fleet) = watch::channel(Arc::new(fleet));
        let (failed, last_failure) = watch::channel(Unavailable("it is stopping".to_owned()));
        let statistics = Arc::<Statistics>::default();
        tokio::spawn(run(store, queue, publish, failed, Arc::clone(&statistics)));
        Self { jobs, fleet, last_failure, statistics }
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
        told.await.map_err(|_| self.last_failure.borrow().clone())
    }
}

async fn run(
    store: Store,
    mut queue: mpsc::Receiver<Job>,
    publish: watch::Sender<Arc<Fleet>>,
    failed: watch::Sender<Unavailable>,
    statistics: Arc<Statistics>,
) {
    let mut next_commit = Instant::now();
    while let Some(mut group) = gather(&mut queue, next_commit).await {
        let start = Instant::now();
        next_commit = start + GROUP_SPACING;
        let fleet = Arc::clone(&publish.borrow());
        let mut replies = Vec::new();
        let committed =
            timeout(COMMIT_TIMEOUT, commit(&store, &fleet, &mut group, &mut replies)).await;
        let committed = committed.unwrap_or_else(|elapsed| Err(elapsed.into()));
        statistics.commit_micros.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        if committed.is_ok() { &statistics.commits } else { &statistics.failed_commits }
            .fetch_add(1, Relaxed);
        match committed {
            Ok(fleet) => {
                publish.send_replace(Arc::new(fleet));
                replies.into_iter().for_each(|reply| reply());
            }
            // The view is untouched. If the commit went through after all, the next one catches up.
            Err(error) => drop(failed.send_replace(Unavailable(error.root_cause().to_string()))),
        }
    }
}

async fn gather(queue: &mut mpsc::Receiver<Job>, mut deadline: Instant) -> Option<Vec<Job>> {
    let mut group = Vec::new();
    let mut messages = 0usize;
    let mut next = Some(queue.recv().await?);
    while let Some(job) = next {
        match job.pace {
            Pace::Grouped(count) => messages += count,
            Pace::Now => (messages, deadline) = (messages + 1, Instant::now()),
        }
        group.push(job);
        if messages >= FULL_GROUP {
            break;
        }
        next = match Instant::now() < deadline {
            true => timeout_at(deadline, queue.recv()).await.ok().flatten(),
            false => queue.try_recv().ok(),
        };
    }
    Some(group)
}

async fn commit(
    store: &Store,
    fleet: &Fleet,
    group: &mut Vec<Job>,
    replies: &mut Vec<Reply>,
) -> anyhow::Result<Fleet> {
    let mut transaction = store.lock().await?;
    let mut draft = Draft::new(&transaction.catch_up(fleet).await?, now_ms());
    replies.extend(group.drain(..).map(|job| (job.change)(&mut draft)));
    let (fleet, writes) = draft.finish();
    transaction.commit(writes).await?;
    Ok(fleet)
}
