//! Runs a job on a snapshot first, and sends it to the writer only if it has something to write.

use std::time::Duration;

use tokio::{task::spawn_blocking, time::sleep};
use tracing::error;

use super::Job;
use crate::{
    state::Draft,
    store::writer::{Urgency, Writer},
};

/// The pause between two runs of a job.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn repeat(writer: &Writer, name: &str, job: Job) {
    loop {
        run_once(writer, name, job).await;
        sleep(INTERVAL).await;
    }
}

/// Returns whether the job succeeded. A failure is logged, here or by the writer.
///
/// The trial's changes are discarded: the job decides again under the store's lock, on the latest state.
/// A job that panics in the trial never reaches the writer, where a panic would stop the server.
pub(super) async fn run_once(
    writer: &Writer,
    name: &str,
    mut job: impl FnMut(&mut Draft) + Send + 'static,
) -> bool {
    if let Some(moment) = writer.clock.moment() {
        let mut draft = Draft::new(&writer.fleet(), moment);
        // In a large fleet, a trial would hold up the tasks that share this thread.
        let trial = spawn_blocking(move || {
            job(&mut draft);
            draft.has_writes().then_some(job)
        });
        match trial.await {
            Ok(Some(due)) => job = due,
            Ok(None) => return true,
            Err(_) => {
                error!("the {name} job has failed; it will be tried again");
                return false;
            }
        }
    }
    writer.write(Urgency::Grouped, job).await.is_ok()
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use super::*;
    use crate::{
        clock::Clock,
        store::{Location, Store},
        testing::{Agent, START_MS, deliver, gpu},
    };

    /// A writer that has made its first commit, before which no trial is possible.
    async fn start_writer() -> (Writer, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Sqlite(folder.path().to_owned())).await.unwrap();
        let writer = Writer::start(store.clone(), store.load().await.unwrap(), Clock::default());
        writer.write(Urgency::Now, |_| ()).await.unwrap();
        (writer, folder)
    }

    #[tokio::test]
    async fn a_job_that_fails_runs_again_after_each_interval() {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let (writer, _folder) = start_writer().await;
        tokio::time::pause();
        let broken = repeat(&writer, "broken", |_| panic!("run {}", RUNS.fetch_add(1, Relaxed)));
        tokio::time::timeout(INTERVAL * 7 / 2, broken).await.unwrap_err();
        assert_eq!(RUNS.load(Relaxed), 4);
    }

    #[tokio::test]
    async fn only_a_job_with_changes_reaches_the_writer_and_one_that_panics_stops_no_other() {
        let (writer, _folder) = start_writer().await;
        assert!(!run_once(&writer, "broken", |_| panic!("a bug")).await);

        let runs = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&runs);
        assert!(run_once(&writer, "idle", move |_| _ = counter.fetch_add(1, Relaxed)).await);
        assert_eq!(runs.load(Relaxed), 1);

        let batch = Agent::new("n", [gpu(1, "a")]).batch([START_MS]);
        assert!(
            run_once(&writer, "due", move |draft| _ = deliver(draft, "n", batch.clone())).await
        );
        assert!(writer.fleet().ledger.node("n").is_some());
    }
}
