//! Reads one GPU's samples at a tick.

use std::collections::BTreeSet;

use gpuinv_model::{Metric, Readings};
use nvml_wrapper::{
    Device,
    enum_wrappers::device::{Clock, TemperatureSensor},
    enums::device::UsedGpuMemory,
    error::NvmlError,
    struct_wrappers::device::ProcessInfo,
};
use nvml_wrapper_sys::bindings::field_id::*;

use super::{library::means_lost, raw};
use crate::observations::{GpuProcess, NvmlSample};

type Read = fn(&Device) -> Result<i64, NvmlError>;

/// The performance state that NVML gives when it does not know.
const UNKNOWN_PSTATE: i64 = 32;

const CALLS: &[(Metric, Read)] = &[
    (Metric::MemoryUsed, |gpu| raw::memory(gpu).map(|memory| memory.used as i64)),
    (Metric::Temp, |gpu| gpu.temperature(TemperatureSensor::Gpu).map(i64::from)),
    (Metric::Power, |gpu| gpu.power_usage().map(i64::from)),
    (Metric::SmClock, |gpu| gpu.clock_info(Clock::SM).map(i64::from)),
    (Metric::MemoryClock, |gpu| gpu.clock_info(Clock::Memory).map(i64::from)),
    (Metric::Fan, |gpu| gpu.fan_speed(0).map(i64::from)),
    (Metric::Pstate, |gpu| gpu.performance_state().map(|state| state.as_c().into())),
    (Metric::Throttle, |gpu| raw::clock_event_reasons(gpu).map(|bits| bits as i64)),
    (Metric::PcieGen, |gpu| gpu.current_pcie_link_gen().map(i64::from)),
    (Metric::PcieWidth, |gpu| gpu.current_pcie_link_width().map(i64::from)),
];

const FIELDS: [(Metric, u32); 5] = [
    (Metric::MemoryTemp, NVML_FI_DEV_MEMORY_TEMP),
    (Metric::EccCorrected, NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    (Metric::EccUncorrected, NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    (Metric::EccCorrectedLifetime, NVML_FI_DEV_ECC_SBE_AGG_TOTAL),
    (Metric::EccUncorrectedLifetime, NVML_FI_DEV_ECC_DBE_AGG_TOTAL),
];

#[derive(Default)]
pub(super) struct Sampler {
    /// Metrics that the GPU does not support. They are retried only with the slow reads, because a
    /// "not supported" answer can take longer than a real reading.
    unsupported: BTreeSet<Metric>,
}

impl Sampler {
    /// Reads all metrics and processes. Fails only if the whole GPU is lost.
    pub(super) fn read(&mut self, gpu: &Device, slow_reads: bool) -> Result<NvmlSample, NvmlError> {
        let mut readings = Readings::default();
        if slow_reads {
            self.unsupported.clear();
            readings[Metric::Energy] = gpu.total_energy_consumption().ok().map(|mj| mj as i64);
        }
        if let Some(rates) = self.call(Metric::Util, || gpu.utilization_rates())? {
            readings[Metric::Util] = Some(rates.gpu.into());
            readings[Metric::MemoryUtil] = Some(rates.memory.into());
        }
        for &(metric, read) in CALLS {
            readings[metric] = self.call(metric, || read(gpu))?;
        }
        for ((metric, _), value) in
            FIELDS.into_iter().zip(raw::fields(gpu, FIELDS.map(|(_, id)| id)))
        {
            readings[metric] = value;
        }
        // Cards without the sensor answer 0 and success.
        readings[Metric::MemoryTemp].take_if(|&mut celsius| celsius == 0);
        readings[Metric::Pstate].take_if(|&mut state| state == UNKNOWN_PSTATE);

        let processes = processes(gpu);
        readings[Metric::ProcessCount] = processes.as_ref().map(|all| all.len() as i64);
        Ok(NvmlSample {
            readings,
            processes: processes.unwrap_or_default(),
            ..NvmlSample::default()
        })
    }

    fn call<T>(
        &mut self,
        metric: Metric,
        call: impl FnOnce() -> Result<T, NvmlError>,
    ) -> Result<Option<T>, NvmlError> {
        if self.unsupported.contains(&metric) {
            return Ok(None);
        }
        match call() {
            Err(error) if means_lost(&error) => Err(error),
            Err(NvmlError::NotSupported) => {
                self.unsupported.insert(metric);
                Ok(None)
            }
            answer => Ok(answer.ok()),
        }
    }
}

fn processes(gpu: &Device) -> Option<Vec<GpuProcess>> {
    // The list can grow between being counted and being read.
    let list = |call: &dyn Fn() -> Result<Vec<ProcessInfo>, NvmlError>| match call() {
        Err(NvmlError::InsufficientSize(_)) => call().ok(),
        answer => answer.ok(),
    };
    let compute = list(&|| gpu.running_compute_processes())?;
    let mut graphics = list(&|| gpu.running_graphics_processes()).unwrap_or_default();
    graphics.retain(|process| compute.iter().all(|other| other.pid != process.pid));
    let process = |info: &ProcessInfo, compute| GpuProcess {
        pid: info.pid,
        compute,
        memory_bytes: match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
        gpu_instance: info.gpu_instance_id,
    };
    let compute = compute.iter().map(|info| process(info, true));
    Some(compute.chain(graphics.iter().map(|info| process(info, false))).collect())
}
