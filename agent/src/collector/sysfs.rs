//! Glances at sysfs at each tick, and surveys it in full when that shows a change or the time has come.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    job::Job,
    observations::{Outcome, Status, Sysfs},
    sources::sysfs::{self, Glance, Sensors, SensorsByGpu},
};

const SURVEY_EVERY: Duration = Duration::from_secs(600);

struct Survey {
    sysfs: Outcome<Sysfs>,
    glance: Glance,
}

pub(super) struct BusPoller {
    root: Arc<Path>,
    /// Its result is `None` when the glance showed no change.
    job: Job<Option<(Survey, SensorsByGpu)>>,
    last: Option<Arc<Survey>>,
    next_survey: Instant,
}

impl BusPoller {
    pub(super) fn new(root: Arc<Path>) -> Self {
        Self { root, job: Job::default(), last: None, next_survey: Instant::now() }
    }

    /// Makes the next read a full one.
    pub(super) fn forget(&mut self) {
        self.next_survey = Instant::now();
    }

    pub(super) fn start(&mut self) {
        let root = Arc::clone(&self.root);
        let last = self.last.clone().filter(|_| Instant::now() < self.next_survey);
        self.job.start_blocking(move || {
            if last.is_some_and(|last| sysfs::glance(&root, &last.sysfs.found) == last.glance) {
                return None;
            }
            let (sysfs, glance) = sysfs::observe(&root);
            let sensors = Sensors::find_all(&root, &sysfs.found);
            Some((Survey { sysfs, glance }, sensors))
        });
    }

    /// A new survey, if there is one by the deadline.
    pub(super) async fn finish(
        &mut self,
        deadline: Instant,
    ) -> Option<(Outcome<Sysfs>, SensorsByGpu)> {
        let (survey, sensors) = self.job.finish_by(deadline).await??;
        self.next_survey = Instant::now() + SURVEY_EVERY;
        Some((self.last.insert(survey.into()).sysfs.clone(), sensors))
    }

    /// For when the very first survey is stuck, so that the node does not seem to have no GPUs.
    pub(super) async fn read_without_drivers(&self, deadline: Instant) -> Sysfs {
        let (mut job, root) = (Job::default(), Arc::clone(&self.root));
        job.start_blocking(move || sysfs::observe_bus(&root));
        job.finish_by(deadline).await.unwrap_or_default()
    }

    pub(super) fn is_stuck_for(&self, time: Duration) -> bool {
        self.job.age() >= Some(time)
    }

    /// The status and reason of the last survey that ended.
    pub(super) fn last_status(&self) -> (Status, Option<String>) {
        let status = |last: &Survey| (last.sysfs.status, last.sysfs.reason.clone());
        self.last.as_deref().map(status).unwrap_or_default()
    }
}
