//! Reads one GPU: NVIDIA's through NVML, any other through the kernel's sensors.

use std::{path::Path, sync::Arc, time::Duration};

use gpuinv_model::{Metric, PciAddress, Value};
use tokio::time::Instant;

use super::Sample;
use crate::{
    background::BackgroundTask,
    sources::sysfs::{self, Sensors},
    tools::features::{Driver, Feature, FeatureError},
};

/// The power features, the preferred one first. On recent GPUs `power_usage` is a mean over a
/// second.
const NVML_POWER: [&str; 2] = ["power_instant", "power_usage"];
/// How often to look for the sensors of a GPU that was asleep.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) enum Meter {
    Nvml(Box<NvmlMeter>),
    Kernel(Box<KernelMeter>),
}

impl Meter {
    /// Reads one sample. A sleeping GPU gives an empty sample, not an error. NVML's energy counter
    /// is slow, so it is read only if `with_energy` is set.
    pub(crate) async fn read(&mut self, with_energy: bool) -> Result<Sample, String> {
        match self {
            Self::Nvml(meter) => meter.read(with_energy).await,
            Self::Kernel(meter) => meter.read().await,
        }
    }
}

pub(crate) struct NvmlMeter {
    driver: Driver,
    index: u32,
    power: &'static str,
}

impl NvmlMeter {
    /// Chooses one power feature for the whole trace, so that the two kinds are never mixed.
    pub(crate) async fn new(driver: Driver, index: u32) -> Self {
        let [instant, mean] = NVML_POWER;
        let mut meter = Self { driver, index, power: instant };
        if !meter.read(false).await.is_ok_and(|sample| sample.watts.is_some()) {
            meter.power = mean;
        }
        meter
    }

    async fn read(&mut self, with_energy: bool) -> Result<Sample, String> {
        let mut names = vec![self.power, "temp_gpu_cur"];
        if with_energy {
            names.push("energy");
        }
        let features: Vec<_> = names.into_iter().map(Feature::named).collect::<Result<_, _>>()?;
        let answers = self.driver.get(self.index, &features).await.map_err(|it| it.to_string())?;
        let number = |at: usize, metric: Metric| {
            let number = Value::from(answers.get(at)?.clone().ok()?).as_number()?;
            metric.plausible_range().contains(&metric.from_unit(number)).then_some(number)
        };
        let sample = Sample {
            watts: number(0, Metric::Power),
            celsius: number(1, Metric::Temp),
            joules: number(2, Metric::Energy),
        };
        let mut errors = answers.iter().filter_map(|answer| answer.as_ref().err());
        match errors.find(|error| !matches!(error, FeatureError::Unsupported)) {
            Some(error) if sample == Sample::default() => Err(error.to_string()),
            _ => Ok(sample),
        }
    }
}

pub(crate) struct KernelMeter {
    root: Arc<Path>,
    pci: PciAddress,
    time_limit: Duration,
    /// Moved into the task during a read, and lost if that read never ends.
    found: Option<FoundSensors>,
    task: BackgroundTask<(FoundSensors, Sample)>,
}

struct FoundSensors {
    /// `None` for a GPU that was asleep.
    sensors: Option<Sensors>,
    when: Instant,
}

impl KernelMeter {
    pub(crate) fn new(root: &Path, pci: PciAddress, time_limit: Duration) -> Self {
        Self { root: root.into(), pci, time_limit, found: None, task: BackgroundTask::default() }
    }

    async fn read(&mut self) -> Result<Sample, String> {
        // Discard the result of a read that was stuck: it is too old to log.
        self.task.finished().await;
        let (root, pci, found) = (Arc::clone(&self.root), self.pci, self.found.take());
        self.task.start_blocking(move || {
            let mut found = found.unwrap_or_else(|| FoundSensors::search(&root, pci));
            let readings = found.sensors.as_mut().and_then(Sensors::read).unwrap_or_default();
            let value = |metric: Metric| Some(metric.to_unit(readings[metric]?));
            let [watts, celsius, joules] = [Metric::Power, Metric::Temp, Metric::Energy].map(value);
            (found, Sample { watts, celsius, joules })
        });
        let answer = self.task.finish_by(Instant::now() + self.time_limit).await;
        let (found, sample) =
            answer.ok_or_else(|| format!("sysfs gave no answer within {:?}", self.time_limit))?;
        let is_worth_keeping =
            sample != Sample::default() || found.when.elapsed() < SEARCH_INTERVAL;
        self.found = is_worth_keeping.then_some(found);
        Ok(sample)
    }
}

impl FoundSensors {
    fn search(root: &Path, pci: PciAddress) -> Self {
        let seen = sysfs::observe(root).0.found;
        Self { sensors: Sensors::find_all(root, &seen).remove(&pci), when: Instant::now() }
    }
}
