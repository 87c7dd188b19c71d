//! Reads one GPU's samples at a tick.

use std::collections::BTreeSet;

use gpuinv_model::{Metric, Readings};
use nvml_wrapper::{
    Device,
    enum_wrappers::device::{Clock, TemperatureSensor},
    error::NvmlError,
};
use nvml_wrapper_sys::bindings::field_id::*;

use super::{
    gpm::Monitor,
    library::{describe, is_malfunction, means_lost},
    links::LinkCounters,
    mig::MigInstances,
    processes, raw,
};
use crate::{
    observations::{GpuProcess, NvmlGpu, NvmlSample},
    sources::cadence::Cadence,
};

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
    (Metric::EncoderUtil, |gpu| gpu.encoder_utilization().map(|info| info.utilization.into())),
    (Metric::DecoderUtil, |gpu| gpu.decoder_utilization().map(|info| info.utilization.into())),
];

/// The readings that need a working GPU. The driver can give the memory in use without one.
const SENSORS: [Metric; 4] = [Metric::Util, Metric::Temp, Metric::Power, Metric::SmClock];

const FIELDS: [(Metric, u32); 5] = [
    (Metric::MemoryTemp, NVML_FI_DEV_MEMORY_TEMP),
    (Metric::EccCorrected, NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    (Metric::EccUncorrected, NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    (Metric::EccCorrectedLifetime, NVML_FI_DEV_ECC_SBE_AGG_TOTAL),
    (Metric::EccUncorrectedLifetime, NVML_FI_DEV_ECC_DBE_AGG_TOTAL),
];

pub(super) struct Sampler {
    /// Metrics that the GPU does not support. They are retried only with the slow reads, because a
    /// "not supported" answer can take longer than a real reading.
    unsupported: BTreeSet<Metric>,
    /// The bits of the readings that have failed in this tick.
    failing: i64,
    monitor: Option<Monitor>,
    mig: MigInstances,
    link_count: u32,
    link_counters: LinkCounters,
    /// The error counters of the last slow read.
    counters: Readings,
    /// The last PCIe width, which costs as much to read as ten other values.
    pcie_width: Option<i64>,
    pcie_width_cadence: Cadence,
    /// Whether the last tick had no full list of processes, though the GPU should have one.
    pub has_hidden_processes: bool,
}

impl Sampler {
    pub(super) fn new() -> Self {
        Self {
            unsupported: BTreeSet::new(),
            failing: 0,
            monitor: None,
            mig: MigInstances::default(),
            link_count: 0,
            link_counters: LinkCounters::default(),
            counters: Readings::default(),
            pcie_width: None,
            pcie_width_cadence: Cadence::STATE,
            has_hidden_processes: false,
        }
    }

    /// Learns from new facts what there is to sample.
    pub(super) fn prepare(&mut self, gpu: &Device<'static>, facts: &NvmlGpu) {
        self.monitor = self.monitor.take().or_else(|| Monitor::start(gpu, None));
        self.mig.reopen(gpu, &facts.mig_devices);
        self.link_count = facts.nvlinks.len() as u32;
    }

    pub(super) fn has_gpm(&self) -> bool {
        self.monitor.is_some() || self.mig.has_gpm()
    }

    /// Reads all metrics and processes. Fails only if the whole GPU is lost, and then says why.
    pub(super) fn read(&mut self, gpu: &Device, slow_reads: bool) -> Result<NvmlSample, String> {
        self.failing = 0;
        if slow_reads {
            self.unsupported.clear();
        }
        let mut readings = self.read_sensors(gpu).map_err(|error| describe(&error))?;
        let failed = SENSORS.iter().filter(|metric| self.failing & metric.sensor_bit() != 0);
        if failed.count() > 1 && SENSORS.iter().all(|&metric| readings[metric].is_none()) {
            return Err("its driver gives an error for every sensor".to_owned());
        }
        if slow_reads {
            readings[Metric::Energy] = gpu.total_energy_consumption().ok().map(|mj| mj as i64);
            self.counters = self.link_counters.read(gpu, self.link_count);
            [self.counters[Metric::PcieReplays]] =
                raw::fields(gpu, [NVML_FI_DEV_PCIE_REPLAY_COUNTER]);
            if self.counters[Metric::PcieReplays].is_none() {
                self.counters[Metric::PcieReplays] = gpu.pcie_replay_counter().ok().map(i64::from);
            }
        }
        if let Some(monitor) = &mut self.monitor {
            readings = readings.or(&monitor.read(gpu, slow_reads));
        }
        let (processes, is_complete) = self.list_processes(gpu);
        readings[Metric::ProcessCount] = is_complete.then_some(processes.len() as i64);
        readings[Metric::FailingSensors] = Some(self.failing);
        let mig = self.mig.read(gpu, is_complete.then_some(&processes), slow_reads);
        Ok(NvmlSample { readings: readings.or(&self.counters), processes, mig })
    }

    fn read_sensors(&mut self, gpu: &Device) -> Result<Readings, NvmlError> {
        let mut readings = Readings::default();
        if let Some(rates) = self.call(Metric::Util, || gpu.utilization_rates())? {
            readings[Metric::Util] = Some(rates.gpu.into());
            readings[Metric::MemoryUtil] = Some(rates.memory.into());
        }
        for &(metric, read) in CALLS {
            readings[metric] = self.call(metric, || read(gpu))?;
        }
        if self.pcie_width_cadence.tick() {
            self.pcie_width =
                self.call(Metric::PcieWidth, || gpu.current_pcie_link_width())?.map(i64::from);
        }
        readings[Metric::PcieWidth] = self.pcie_width;
        for ((metric, _), value) in
            FIELDS.into_iter().zip(raw::fields(gpu, FIELDS.map(|(_, id)| id)))
        {
            readings[metric] = value;
        }
        // Cards without the sensor answer 0 and success.
        readings[Metric::MemoryTemp].take_if(|&mut celsius| celsius == 0);
        readings[Metric::Pstate].take_if(|&mut state| state == UNKNOWN_PSTATE);
        Ok(readings)
    }

    /// Returns the processes, and whether they are all.
    fn list_processes(&mut self, gpu: &Device) -> (Vec<GpuProcess>, bool) {
        let (mut processes, outcome) = processes::list(gpu);
        self.has_hidden_processes = false;
        let Err(error) = outcome else { return (processes, true) };
        // Only a privileged user may list all of a MIG GPU's processes at once.
        if !self.mig.is_empty() {
            let (on_devices, is_complete) = self.mig.processes();
            if is_complete {
                return (on_devices, true);
            }
            processes = on_devices;
        }
        self.has_hidden_processes =
            !self.mig.is_empty() || matches!(error, NvmlError::NoPermission);
        if is_malfunction(&error) {
            self.failing |= Metric::ProcessCount.sensor_bit();
        }
        (processes, false)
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
            Ok(value) => return Ok(Some(value)),
            Err(error) if means_lost(&error) => return Err(error),
            Err(NvmlError::NotSupported) => drop(self.unsupported.insert(metric)),
            Err(error) if is_malfunction(&error) => self.failing |= metric.sensor_bit(),
            Err(_) => {}
        }
        Ok(None)
    }
}
