//! GPU Performance Monitoring. A GPU's `gpm` maps metric ids to values, and its `mig_gpm` has such
//! a map for each GPU instance's id.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{Done, INVALID_ARGUMENT, NOT_SUPPORTED, sys};
use crate::out::Out;

type Sample = Option<(Instant, Value)>;

/// A sample's handle is its index plus 1.
static SAMPLES: Mutex<Vec<Sample>> = Mutex::new(Vec::new());

fn samples() -> MutexGuard<'static, Vec<Sample>> {
    SAMPLES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn store(handle: usize, sample: Sample) -> Done {
    *samples().get_mut(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)? = sample;
    Ok(())
}

fn take(handle: usize, values: &Value) -> Done {
    values.as_object().ok_or(NOT_SUPPORTED)?;
    store(handle, Some((Instant::now(), values.clone())))
}

gpu_function!(nvmlGpmQueryDeviceSupport(gpu, support: Out<sys::nvmlGpmSupport_t>) {
    let has_gpm = gpu.value("gpm").is_object() || gpu.value("mig_gpm").is_object();
    support.put(sys::nvmlGpmSupport_t { version: 1, isSupportedDevice: has_gpm.into() });
    Ok(())
});

system_function!(nvmlGpmSampleAlloc(handle: Out<usize>) {
    let mut samples = samples();
    samples.push(None);
    handle.put(samples.len());
    Ok(())
});

system_function!(nvmlGpmSampleFree(handle: usize) { store(handle, None) });

gpu_function!(nvmlGpmSampleGet(gpu, sample: usize) { take(sample, gpu.value("gpm")) });

gpu_function!(nvmlGpmMigSampleGet(gpu, instance: u32, sample: usize) {
    take(sample, gpu.value(&format!("mig_gpm/{instance}")))
});

// As NVML documents, the samples must be in order and more than 100 ms apart.
system_function!(nvmlGpmMetricsGet(request: Out<sys::nvmlGpmMetricsGet_t>) {
    let mut answer = request.get(0).ok_or(INVALID_ARGUMENT)?;
    let sample = |handle: usize| samples().get(handle.wrapping_sub(1)).cloned().flatten();
    let (start, _) = sample(answer.sample1 as usize).ok_or(INVALID_ARGUMENT)?;
    let (end, values) = sample(answer.sample2 as usize).ok_or(INVALID_ARGUMENT)?;
    if end - start <= Duration::from_millis(100) {
        return Err(INVALID_ARGUMENT);
    }
    for metric in answer.metrics.iter_mut().take(answer.numMetrics as usize) {
        let value = &values[metric.metricId.to_string()];
        metric.nvmlReturn = if value.is_null() { NOT_SUPPORTED } else { 0 };
        metric.value = value.as_f64().unwrap_or(f64::NAN);
    }
    request.put(answer);
    Ok(())
});
