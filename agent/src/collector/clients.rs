//! Reads the processes on AMD and Intel GPUs, on the nodes that have such GPUs.

use std::{path::Path, sync::Arc};

use tokio::{sync::Mutex, time::Instant};

use super::MAX_SAMPLE_AGE;
use crate::{
    background::BackgroundTask,
    correlate,
    observations::{Samples, Sysfs},
    sources::clients::{ClientSource, Found, Targets},
};

pub(super) struct ClientPoller {
    root: Arc<Path>,
    targets: Arc<Targets>,
    source: Arc<Mutex<ClientSource>>,
    task: BackgroundTask<Found>,
    /// The result of a read that missed the last deadline.
    late: Option<Found>,
}

impl ClientPoller {
    pub(super) fn new(root: Arc<Path>) -> Self {
        Self {
            root,
            targets: Arc::default(),
            source: Arc::default(),
            task: BackgroundTask::default(),
            late: None,
        }
    }

    pub(super) fn set_gpus(&mut self, sysfs: &Sysfs) {
        let targets = Targets::new(sysfs, correlate::gpus_by_kfd_id(sysfs));
        if targets != *self.targets {
            self.targets = targets.into();
            // The last search did not look for the clients of new GPUs.
            self.source = Arc::default();
        }
    }

    pub(super) async fn start(&mut self) {
        let fresh = self.task.age() <= Some(MAX_SAMPLE_AGE);
        self.late = self.task.finished().await.filter(|_| fresh);
        if !self.targets.is_empty() {
            let (root, targets, source) =
                (Arc::clone(&self.root), Arc::clone(&self.targets), Arc::clone(&self.source));
            self.task.start_blocking(move || source.blocking_lock().read(&root, &targets));
        }
    }

    /// Adds the processes, and the readings that come from them. Returns whether the list of what
    /// cannot be read has changed.
    pub(super) async fn finish(&mut self, samples: &mut Samples, deadline: Instant) -> bool {
        samples.processes.clear();
        let found = self.task.finish_by(deadline).await.or(self.late.take());
        let Some(found) = found.or_else(|| self.targets.is_empty().then(Found::default)) else {
            return false;
        };
        samples.processes = found.processes;
        for (gpu, readings) in found.readings {
            let known = samples.sysfs.entry(gpu).or_default();
            *known = readings.or(known);
        }
        let changed = samples.unreadable != found.unreadable;
        samples.unreadable = found.unreadable;
        changed
    }
}
