//! Reads each GPU's sysfs sensors on its own, so that one hung card does not silence the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gpuinv_model::{PciAddress, Readings};
use tokio::{sync::Mutex, time::Instant};

use super::OLDEST_SAMPLE;
use crate::{job::Job, sources::sysfs::Sensors};

#[derive(Default)]
pub(super) struct SensorPoller {
    gpus: BTreeMap<PciAddress, Arc<Mutex<Sensors>>>,
    /// These outlive a new survey, so that a stuck GPU holds one thread and no more.
    jobs: BTreeMap<PciAddress, Job<BTreeMap<PciAddress, Readings>>>,
    readings: BTreeMap<PciAddress, Readings>,
}

impl SensorPoller {
    pub(super) fn replace(&mut self, sensors: Sensors) {
        let shared = |(address, gpu)| (address, Arc::new(Mutex::new(gpu)));
        self.gpus = sensors.split().map(shared).collect();
    }

    /// Collects what missed the last deadline, and asks again of every GPU but these.
    pub(super) async fn start(&mut self, except: &[PciAddress]) {
        for job in self.jobs.values_mut() {
            let fresh = job.age() <= Some(OLDEST_SAMPLE);
            self.readings.extend(job.finished().await.filter(|_| fresh).unwrap_or_default());
        }
        self.jobs.retain(|_, job| job.age().is_some());
        for (&address, gpu) in self.gpus.iter().filter(|(address, _)| !except.contains(address)) {
            let gpu = Arc::clone(gpu);
            self.jobs
                .entry(address)
                .or_default()
                .start_blocking(move || gpu.blocking_lock().read(&[]));
        }
    }

    pub(super) async fn finish(&mut self, deadline: Instant) -> BTreeMap<PciAddress, Readings> {
        for job in self.jobs.values_mut().filter(|job| !job.is_late()) {
            self.readings.extend(job.finish_by(deadline).await.unwrap_or_default());
        }
        std::mem::take(&mut self.readings)
    }

    /// The GPUs on the bus whose read began at least this long ago.
    pub(super) fn stuck_for(&self, time: Duration) -> Vec<PciAddress> {
        let stuck = |address: &PciAddress| self.jobs.get(address).and_then(Job::age) >= Some(time);
        self.gpus.keys().copied().filter(stuck).collect()
    }
}
