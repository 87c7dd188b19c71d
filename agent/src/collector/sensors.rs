//! Reads each GPU's sysfs sensors on its own, so that one hung card does not silence the others.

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
    /// These outlive a new survey, so that a stuck GPU holds one thread and no more.
    tasks: BTreeMap<PciAddress, BackgroundTask<Option<Readings>>>,
    readings: BTreeMap<PciAddress, Readings>,
}

impl SensorPoller {
    pub(super) fn replace(&mut self, sensors: SensorsByGpu) {
        let shared = |(address, gpu)| (address, Arc::new(Mutex::new(gpu)));
        self.gpus = sensors.into_iter().map(shared).collect();
    }

    /// Collects what missed the last deadline, and asks again of every GPU but these.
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

    /// The GPUs on the bus whose read began at least this long ago.
    pub(super) fn stuck_for(&self, time: Duration) -> Vec<PciAddress> {
        let stuck = |address: &PciAddress| {
            self.tasks.get(address).and_then(BackgroundTask::age) >= Some(time)
        };
        self.gpus.keys().copied().filter(stuck).collect()
    }
}
