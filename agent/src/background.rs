//! Background work that may take longer than a tick. The tick waits only until its deadline.

use std::time::Duration;

use tokio::{
    task::JoinHandle,
    time::{Instant, timeout_at},
};

/// Holds at most one running task, so that tasks do not pile up behind a stuck source.
pub(crate) struct BackgroundTask<T>(Option<Work<T>>);

struct Work<T> {
    task: JoinHandle<T>,
    started: Instant,
    late: bool,
}

impl<T> From<JoinHandle<T>> for Work<T> {
    fn from(task: JoinHandle<T>) -> Self {
        Self { task, started: Instant::now(), late: false }
    }
}

impl<T> Default for BackgroundTask<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> BackgroundTask<T> {
    /// Starts `work`, unless the result of an earlier task has not been collected yet.
    pub(crate) fn start(&mut self, work: impl Future<Output = T> + Send + 'static) {
        self.0.get_or_insert_with(|| tokio::spawn(work).into());
    }

    /// Like [`BackgroundTask::start`], for reads that may block in the kernel.
    pub(crate) fn start_blocking(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        self.0.get_or_insert_with(|| tokio::task::spawn_blocking(work).into());
    }

    /// How long ago the task started. `None` if there is no uncollected task.
    pub(crate) fn age(&self) -> Option<Duration> {
        self.0.as_ref().map(|work| work.started.elapsed())
    }

    /// Whether the uncollected task has missed a deadline.
    pub(crate) fn is_late(&self) -> bool {
        self.0.as_ref().is_some_and(|work| work.late)
    }

    /// Collects the result if the task has finished, without waiting.
    pub(crate) async fn finished(&mut self) -> Option<T> {
        self.0.take_if(|work| work.task.is_finished())?.task.await.ok()
    }

    /// Waits for the result until `deadline`. A task that missed one deadline is not waited for
    /// again, so that a stuck source does not delay the others.
    pub(crate) async fn finish_by(&mut self, deadline: Instant) -> Option<T> {
        let work = self.0.as_mut()?;
        if std::mem::replace(&mut work.late, true) {
            return self.finished().await;
        }
        let result = timeout_at(deadline, &mut work.task).await.ok()?;
        self.0 = None;
        result.ok()
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_result_is_awaited_until_the_deadline_and_no_longer() {
        for (work_s, result, waited_s) in [(1, Some(()), 1), (3, None, 2)] {
            let start = Instant::now();
            let mut task = BackgroundTask::default();
            task.start(tokio::time::sleep(Duration::from_secs(work_s)));
            assert_eq!(task.finish_by(start + Duration::from_secs(2)).await, result);
            assert_eq!(start.elapsed().as_secs(), waited_s);
        }
    }

    #[tokio::test]
    async fn stuck_work_is_not_doubled_or_awaited_again_and_is_collected_later() {
        let (release, released) = oneshot::channel();
        let mut task = BackgroundTask::default();
        task.start(async { released.await.unwrap() });
        assert_eq!(task.finish_by(Instant::now()).await, None);
        task.start(async { "second" });
        assert_eq!(task.finish_by(Instant::now() + Duration::from_secs(3600)).await, None);
        release.send("first").unwrap();
        tokio::task::yield_now().await;
        assert_eq!(task.finished().await, Some("first"));
        assert_eq!(task.age(), None);
    }
}
