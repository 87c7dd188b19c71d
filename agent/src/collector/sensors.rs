//! Reads each GPU's sysfs sensors on its own, so that one hung card does not silence the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gpuinv_model::{PciAddress, Readings};
use tokio::{sync::Mutex, time::Instant};

use super::OLDEST_SAMPLE;
use crate::{
    job::Job,
    sources::sysfs::{Sensors, SensorsByGpu},
};

#[derive(Default)]
pub(super) struct SensorPoller {
    gpus: BTreeMap<PciAddress, Arc<Mutex<Sensors>>>,
    /// These outlive a new survey, so that a stuck GPU holds one thread and no more.
    jobs: BTreeMap<PciAddress, Job<Option<Readings>>>,
    readings: BTreeMap<PciAddress, Readings>,
}

impl SensorPoller {
    pub(super) fn replace(&mut self, sensors: SensorsByGpu) {
        let shared = |(address, gpu)| (address, Arc::new(Mutex::new(gpu)));
        self.gpus = sensors.into_iter().map(shared).collect();
    }

    /// Collects what missed the last deadline, and asks again of every GPU but these.
    pub(super) async fn start(&mut self, except: &[PciAddress]) {
        for (&address, job) in &mut self.jobs {
            let fresh = job.age() <= Some(OLDEST_SAMPLE);
            if let Some(readings) = job.finished().await.flatten().filter(|_| fresh) {
                self.readings.insert(address, readings);
            }
        }
        self.jobs.retain(|_, job| job.age().is_some());
        for (&address, gpu) in self.gpus.iter().filter(|(address, _)| !except.contains(address)) {
            let gpu = Arc::clone(gpu);
            self.jobs
                .entry(address)
                .or_default()
                .start_blocking(move || gpu.blocking_lock().read());
        }
    }

    pub(super) async fn finish(&mut self, deadline: Instant) -> BTreeMap<PciAddress, Readings> {
        for (&address, job) in self.jobs.iter_mut().filter(|(_, job)| !job.is_late()) {
            if let Some(readings) = job.finish_by(deadline).await.flatten() {
                self.readings.insert(address, readings);
            }
        }
        std::mem::take(&mut self.readings)
    }

    /// The GPUs on the bus whose read began at least this long ago.
    pub(super) fn stuck_for(&self, time: Duration) -> Vec<PciAddress> {
        let stuck = |address: &PciAddress| self.jobs.get(address).and_then(Job::age) >= Some(time);
        self.gpus.keys().copied().filter(stuck).collect()
    }
}
