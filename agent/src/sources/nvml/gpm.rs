//! GPU Performance Monitoring (GPM): what the parts of a GPU did between two samples. GPUs have it
//! from Hopper on.
#![allow(unsafe_code)]

use std::{
    ptr,
    time::{Duration, Instant},
};

use gpuinv_model::{Metric, Readings};
use nvml_wrapper::{Device, Nvml, error::NvmlError};
use nvml_wrapper_sys::bindings::{
    NVML_GPM_METRICS_GET_VERSION, NVML_GPM_SUPPORT_VERSION, nvmlGpmMetricsGet_t, nvmlGpmSample_t,
    nvmlGpmSupport_t,
};

use super::library::call;

/// NVML needs more than 100 ms between two samples.
pub(super) const MIN_WINDOW: Duration = Duration::from_millis(105);

/// Metrics with NVML's ids for them. NVML uses the same units.
type MetricIds = &'static [(Metric, u32)];

const EACH_TICK: MetricIds = &[
    (Metric::SmActive, 2),
    (Metric::SmOccupancy, 3),
    (Metric::TensorActive, 5),
    (Metric::MemoryActive, 10),
    (Metric::PcieTx, 20),
    (Metric::PcieRx, 21),
    (Metric::NvlinkRx, 60),
    (Metric::NvlinkTx, 61),
];
/// The first rows of [`EACH_TICK`]. The links belong to the whole GPU.
const EACH_TICK_FOR_MIG: MetricIds = EACH_TICK.split_at(4).0;
/// NVML takes 1.6 ms of CPU to work this one out, which is most of what a tick may cost.
const WITH_SLOW_READS: MetricIds = &[(Metric::EngineActive, 1)];

/// The GPM metrics of a GPU, or of one of its MIG GPU instances.
pub(super) struct Monitor {
    each_tick: Window,
    with_slow_reads: Window,
}

impl Monitor {
    /// Takes the first samples. `None` if the GPU has no GPM.
    pub(super) fn start(gpu: &Device<'static>, instance: Option<u32>) -> Option<Self> {
        let mut support =
            nvmlGpmSupport_t { version: NVML_GPM_SUPPORT_VERSION, isSupportedDevice: 0 };
        call!(nvmlGpmQueryDeviceSupport(gpu, &raw mut support)).ok()?;
        if support.isSupportedDevice == 0 {
            return None;
        }
        let metrics = if instance.is_some() { EACH_TICK_FOR_MIG } else { EACH_TICK };
        Some(Self {
            each_tick: Window::open(gpu, instance, metrics)?,
            with_slow_reads: Window::open(gpu, instance, WITH_SLOW_READS)?,
        })
    }

    pub(super) fn read(&mut self, gpu: &Device, slow_reads: bool) -> Readings {
        self.each_tick.advance(gpu);
        if slow_reads {
            self.with_slow_reads.advance(gpu);
        }
        self.each_tick.values.or(&self.with_slow_reads.values)
    }
}

/// The last two samples, and the metrics' values for the time between them.
struct Window {
    instance: Option<u32>,
    metrics: MetricIds,
    older: Sample,
    newer: Sample,
    /// When `newer` was taken. `None` if that failed.
    taken_at: Option<Instant>,
    values: Readings,
}

impl Window {
    fn open(gpu: &Device<'static>, instance: Option<u32>, metrics: MetricIds) -> Option<Self> {
        let (older, newer) = (Sample::allocate(gpu.nvml())?, Sample::allocate(gpu.nvml())?);
        newer.take(gpu, instance).ok()?;
        let taken_at = Some(Instant::now());
        Some(Self { instance, metrics, older, newer, taken_at, values: Readings::default() })
    }

    /// Takes a sample and works the values out. If it is too early for that, they stay as they are.
    fn advance(&mut self, gpu: &Device) {
        if self.taken_at.is_some_and(|then| then.elapsed() < MIN_WINDOW) {
            return;
        }
        std::mem::swap(&mut self.older, &mut self.newer);
        let has_older = self.taken_at.is_some();
        self.taken_at = self.newer.take(gpu, self.instance).ok().map(|()| Instant::now());
        let has_both = has_older && self.taken_at.is_some();
        self.values = has_both.then(|| self.compute()).flatten().unwrap_or_default();
    }

    fn compute(&self) -> Option<Readings> {
        // SAFETY: the structure holds only numbers and raw pointers.
        let mut request: nvmlGpmMetricsGet_t = unsafe { std::mem::zeroed() };
        request.version = NVML_GPM_METRICS_GET_VERSION;
        request.numMetrics = self.metrics.len() as u32;
        request.sample1 = self.older.handle;
        request.sample2 = self.newer.handle;
        for (slot, &(_, id)) in request.metrics.iter_mut().zip(self.metrics) {
            slot.metricId = id;
        }
        let get = self.newer.nvml.lib().nvmlGpmMetricsGet.as_ref().ok()?;
        // SAFETY: both samples are allocated, and the request has room for its metrics.
        if unsafe { get(&raw mut request) } != 0 {
            return None;
        }
        let answers = self.metrics.iter().zip(&request.metrics);
        let known =
            answers.filter(|(_, answer)| answer.nvmlReturn == 0 && answer.value.is_finite());
        Some(known.map(|(&(metric, _), answer)| (metric, metric.from_unit(answer.value))).collect())
    }
}

/// A buffer that NVML has allocated for one sample.
struct Sample {
    nvml: &'static Nvml,
    handle: nvmlGpmSample_t,
}

impl Sample {
    fn allocate(nvml: &'static Nvml) -> Option<Self> {
        let (allocate, mut handle) =
            (nvml.lib().nvmlGpmSampleAlloc.as_ref().ok()?, ptr::null_mut());
        // SAFETY: the pointer points to a local of the right type.
        (unsafe { allocate(&raw mut handle) } == 0).then(|| Self { nvml, handle })
    }

    fn take(&self, gpu: &Device, instance: Option<u32>) -> Result<(), NvmlError> {
        match instance {
            Some(id) => call!(nvmlGpmMigSampleGet(gpu, id, self.handle)),
            None => call!(nvmlGpmSampleGet(gpu, self.handle)),
        }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        if let Ok(free) = &self.nvml.lib().nvmlGpmSampleFree {
            // SAFETY: NVML allocated the handle, and nothing uses it after this.
            unsafe { free(self.handle) };
        }
    }
}
