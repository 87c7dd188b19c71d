//! Looks up who runs each process on a GPU, when a new one appears.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use tokio::time::Instant;

use crate::{
    background::BackgroundTask,
    observations::{ProcessOwner, Samples},
    sources::processes,
};

pub(super) struct OwnerPoller {
    root: Arc<Path>,
    task: BackgroundTask<BTreeMap<u32, ProcessOwner>>,
}

impl OwnerPoller {
    pub(super) fn new(root: Arc<Path>) -> Self {
        Self { root, task: BackgroundTask::default() }
    }

    pub(super) async fn read(&mut self, samples: &mut Samples, deadline: Instant) {
        let pids: Vec<_> = samples.all_processes().map(|process| process.pid).collect();
        if pids.iter().any(|pid| !samples.owners.contains_key(pid)) {
            let (root, pids) = (Arc::clone(&self.root), pids.clone());
            self.task.start_blocking(move || processes::owners(&root, &pids));
        }
        samples.owners.extend(self.task.finish_by(deadline).await.unwrap_or_default());
        // Without any list we cannot tell which processes have ended.
        if !samples.nvml.is_empty() || !samples.processes.is_empty() {
            samples.owners.retain(|pid, _| pids.contains(pid));
        }
    }
}
