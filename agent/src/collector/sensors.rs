//! Reads each GPU's sysfs sensors and counters in its own task, so that one hung card does not
//! block the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gpuinv_model::{PciAddress, Readings};
use tokio::{sync::Mutex, time::Instant};

use super::MAX_SAMPLE_AGE;
use crate::{
    background::BackgroundTask,
    sources::{
        cadence::Cadence,
        sysfs::{Sensors, SensorsByGpu},
    },
};

#[derive(Default)]
pub(super) struct SensorPoller {
    gpus: BTreeMap<PciAddress, Gpu>,
    /// The tasks are kept when the sensors are replaced, so that a stuck GPU blocks only one
    /// thread.
    tasks: BTreeMap<PciAddress, BackgroundTask<Option<Read>>>,
    readings: BTreeMap<PciAddress, Readings>,
    has_new_facts: bool,
}

struct Gpu {
    sensors: Arc<Mutex<Sensors>>,
    cadence: Cadence,
    /// The counters of the last read, which each tick repeats.
    counters: Readings,
}

struct Read {
    sensors: Readings,
    counters: Option<Readings>,
    has_new_facts: bool,
}

impl SensorPoller {
    pub(super) fn replace(&mut self, sensors: SensorsByGpu) {
        let gpu = |(address, sensors)| {
            let counters = self.gpus.get(&address).map(|old| old.counters).unwrap_or_default();
            (
                address,
                Gpu {
                    sensors: Arc::new(Mutex::new(sensors)),
                    cadence: Cadence::COUNTERS,
                    counters,
                },
            )
        };
        self.gpus = sensors.into_iter().map(gpu).collect();
    }

    /// Collects the reads that missed the last deadline, and starts new ones. The GPUs in `by_nvml`
    /// need only their counters.
    pub(super) async fn start(&mut self, by_nvml: &[PciAddress]) {
        let mut late = Vec::new();
        for (&address, task) in &mut self.tasks {
            let fresh = task.age() <= Some(MAX_SAMPLE_AGE);
            if let Some(read) = task.finished().await.flatten() {
                late.push((
                    address,
                    Read {
                        sensors: if fresh { read.sensors } else { Readings::default() },
                        ..read
                    },
                ));
            }
        }
        late.into_iter().for_each(|(address, read)| self.store(address, read));
        self.tasks.retain(|_, task| task.age().is_some());
        for (&address, gpu) in &mut self.gpus {
            if self.tasks.contains_key(&address) {
                continue;
            }
            let (with_sensors, with_counters) = (!by_nvml.contains(&address), gpu.cadence.tick());
            if with_sensors || with_counters {
                let sensors = Arc::clone(&gpu.sensors);
                self.tasks.entry(address).or_default().start_blocking(move || {
                    read(&mut sensors.blocking_lock(), with_sensors, with_counters)
                });
            }
        }
    }

    pub(super) async fn finish(&mut self, deadline: Instant) -> BTreeMap<PciAddress, Readings> {
        let mut reads = Vec::new();
        for (&address, task) in self.tasks.iter_mut().filter(|(_, task)| !task.is_late()) {
            reads.extend(task.finish_by(deadline).await.flatten().map(|read| (address, read)));
        }
        reads.into_iter().for_each(|(address, read)| self.store(address, read));
        let mut all = std::mem::take(&mut self.readings);
        for (address, gpu) in &self.gpus {
            // The counters of a GPU that hangs are not known to be the same still.
            if self.tasks.get(address).and_then(BackgroundTask::age) <= Some(MAX_SAMPLE_AGE) {
                let readings = all.entry(*address).or_default();
                *readings = readings.or(&gpu.counters);
            }
        }
        all
    }

    fn store(&mut self, address: PciAddress, read: Read) {
        self.readings.insert(address, read.sensors);
        self.has_new_facts |= read.has_new_facts;
        if let Some((gpu, counters)) = self.gpus.get_mut(&address).zip(read.counters) {
            gpu.counters = counters;
        }
    }

    /// Whether a read since the last call has shown that the facts from sysfs are out of date.
    pub(super) fn take_has_new_facts(&mut self) -> bool {
        std::mem::take(&mut self.has_new_facts)
    }

    /// The GPUs whose sensor read has been running for at least `time`.
    pub(super) fn stuck_for(&self, time: Duration) -> Vec<PciAddress> {
        let stuck = |address: &PciAddress| {
            self.tasks.get(address).and_then(BackgroundTask::age) >= Some(time)
        };
        self.gpus.keys().copied().filter(stuck).collect()
    }
}

/// `None` if the GPU has fallen asleep.
fn read(gpu: &mut Sensors, with_sensors: bool, with_counters: bool) -> Option<Read> {
    Some(Read {
        sensors: if with_sensors { gpu.read()? } else { Readings::default() },
        counters: with_counters.then(|| gpu.counters.read()),
        has_new_facts: with_counters && gpu.counters.has_new_bad_pages(),
    })
}
