//! Reads each GPU's sysfs sensors in its own task, so that one hung card does not block the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gpuinv_model::{PciAddress, Readings};
use tokio::{sync::Mutex, time::Instant};

use super::MAX_SAMPLE_AGE;
use crate::{
    background::BackgroundTask,
    sources::sysfs::{Sensors, SensorsByGpu},
};

#[derive(Default)]
pub(super) struct SensorPoller {
    gpus: BTreeMap<PciAddress, Arc<Mutex<Sensors>>>,
    /// The tasks are kept when the sensors are replaced, so that a stuck GPU blocks only one
    /// thread.
    tasks: BTreeMap<PciAddress, BackgroundTask<Option<Readings>>>,
    readings: BTreeMap<PciAddress, Readings>,
}

impl SensorPoller {
    pub(super) fn replace(&mut self, sensors: SensorsByGpu) {
        let shared = |(address, gpu)| (address, Arc::new(Mutex::new(gpu)));
        self.gpus = sensors.into_iter().map(shared).collect();
    }

    /// Collects the reads that missed the last deadline, and starts one for each GPU not in
    /// `except`.
    pub(super) async fn start(&mut self, except: &[PciAddress]) {
        for (&address, task) in &mut self.tasks {
            let fresh = task.age() <= Some(MAX_SAMPLE_AGE);
            if let Some(readings) = task.finished().await.flatten().filter(|_| fresh) {
                self.readings.insert(address, readings);
            }
        }
        self.tasks.retain(|_, task| task.age().is_some());
        for (&address, gpu) in self.gpus.iter().filter(|(address, _)| !except.contains(address)) {
            let gpu = Arc::clone(gpu);
            self.tasks
                .entry(address)
                .or_default()
                .start_blocking(move || gpu.blocking_lock().read());
        }
    }

    pub(super) async fn finish(&mut self, deadline: Instant) -> BTreeMap<PciAddress, Readings> {
        for (&address, task) in self.tasks.iter_mut().filter(|(_, task)| !task.is_late()) {
            if let Some(readings) = task.finish_by(deadline).await.flatten() {
                self.readings.insert(address, readings);
            }
        }
        std::mem::take(&mut self.readings)
    }

    /// The GPUs whose sensor read has been running for at least `time`.
    pub(super) fn stuck_for(&self, time: Duration) -> Vec<PciAddress> {
        let stuck = |address: &PciAddress| {
            self.tasks.get(address).and_then(BackgroundTask::age) >= Some(time)
        };
        self.gpus.keys().copied().filter(stuck).collect()
    }
}
