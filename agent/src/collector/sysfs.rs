//! Checks a cheap fingerprint of sysfs, and reads sysfs in full when the fingerprint
//! changes or `FULL_READ_INTERVAL` has passed.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    background::BackgroundTask,
    observations::{Outcome, Status, Sysfs},
    sources::sysfs::{self, Fingerprint, Sensors, SensorsByGpu},
};

const FULL_READ_INTERVAL: Duration = Duration::from_secs(600);

struct FullRead {
    sysfs: Outcome<Sysfs>,
    fingerprint: Fingerprint,
}

pub(super) struct SysfsPoller {
    root: Arc<Path>,
    /// The task's result is `None` if the fingerprint had not changed.
    task: BackgroundTask<Option<(FullRead, SensorsByGpu)>>,
    last: Option<Arc<FullRead>>,
    next_full_read: Instant,
}

impl SysfsPoller {
    pub(super) fn new(root: Arc<Path>) -> Self {
        Self { root, task: BackgroundTask::default(), last: None, next_full_read: Instant::now() }
    }

    /// Makes the next read a full one.
    pub(super) fn invalidate(&mut self) {
        self.next_full_read = Instant::now();
    }

    /// Whether a read is running, or a full one is due.
    pub(super) fn has_work(&self) -> bool {
        self.task.age().is_some() || Instant::now() >= self.next_full_read
    }

    pub(super) fn start(&mut self) {
        let root = Arc::clone(&self.root);
        let last = self.last.clone().filter(|_| Instant::now() < self.next_full_read);
        self.task.start_blocking(move || {
            if last.is_some_and(|last| {
                sysfs::fingerprint(&root, &last.sysfs.found) == last.fingerprint
            }) {
                return None;
            }
            let (sysfs, fingerprint) = sysfs::observe(&root);
            let sensors = Sensors::find_all(&root, &sysfs.found);
            Some((FullRead { sysfs, fingerprint }, sensors))
        });
    }

    /// Returns the result of a full read, if one finishes by the deadline.
    pub(super) async fn finish(
        &mut self,
        deadline: Instant,
    ) -> Option<(Outcome<Sysfs>, SensorsByGpu)> {
        let (full_read, sensors) = self.task.finish_by(deadline).await??;
        self.next_full_read = Instant::now() + FULL_READ_INTERVAL;
        Some((self.last.insert(full_read.into()).sysfs.clone(), sensors))
    }

    /// Reads only the files that a hung driver cannot block. It is used when the first full read is
    /// stuck, so that the node does not appear to have no GPUs.
    pub(super) async fn read_without_drivers(&self, deadline: Instant) -> Sysfs {
        let (mut task, root) = (BackgroundTask::default(), Arc::clone(&self.root));
        task.start_blocking(move || sysfs::observe_bus(&root));
        task.finish_by(deadline).await.unwrap_or_default()
    }

    pub(super) fn is_stuck_for(&self, time: Duration) -> bool {
        self.task.age() >= Some(time)
    }

    /// The status and reason of the last full read that finished.
    pub(super) fn last_status(&self) -> (Status, Option<String>) {
        let status = |last: &FullRead| (last.sysfs.status, last.sysfs.reason.clone());
        self.last.as_deref().map(status).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tokio::time::advance;

    use super::*;

    async fn reads_in_full(poller: &mut SysfsPoller) -> bool {
        poller.start();
        poller.finish(Instant::now() + Duration::from_secs(1)).await.is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn sysfs_is_read_in_full_after_the_interval_or_a_change() {
        let root = tempfile::tempdir().unwrap();
        let mut poller = SysfsPoller::new(root.path().into());
        assert!(reads_in_full(&mut poller).await);

        advance(FULL_READ_INTERVAL - Duration::from_secs(1)).await;
        assert!(!reads_in_full(&mut poller).await);
        advance(Duration::from_secs(1)).await;
        assert!(reads_in_full(&mut poller).await);

        assert!(!reads_in_full(&mut poller).await);
        fs::create_dir_all(root.path().join("sys/bus/pci/devices/0000:01:00.0")).unwrap();
        assert!(reads_in_full(&mut poller).await);
    }
}
