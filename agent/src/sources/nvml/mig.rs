//! Reads the samples and processes of a GPU's MIG GPU instances.

use std::collections::BTreeMap;

use gpuinv_model::{Metric, Readings};
use nvml_wrapper::Device;

use super::{gpm::Monitor, processes, raw};
use crate::observations::{GpuProcess, MigDevice};

#[derive(Default)]
pub(super) struct MigInstances {
    by_id: BTreeMap<u32, Instance>,
    /// Whether one of the GPU's MIG devices could not be opened.
    is_incomplete: bool,
}

struct Instance {
    devices: Vec<Device<'static>>,
    monitor: Option<Monitor>,
}

impl MigInstances {
    /// Opens the devices that the facts list. An instance that stays keeps its GPM samples.
    pub(super) fn reopen(&mut self, gpu: &Device<'static>, listed: &[MigDevice]) {
        let mut old = std::mem::take(self).by_id;
        for mig in listed {
            let (Some(id), Ok(device)) = (mig.gpu_instance, gpu.mig_device_by_index(mig.index))
            else {
                self.is_incomplete = true;
                continue;
            };
            let open = || {
                let kept = old.remove(&id).and_then(|instance| instance.monitor);
                Instance {
                    devices: Vec::new(),
                    monitor: kept.or_else(|| Monitor::start(gpu, Some(id))),
                }
            };
            self.by_id.entry(id).or_insert_with(open).devices.push(device);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty() && !self.is_incomplete
    }

    pub(super) fn has_gpm(&self) -> bool {
        self.by_id.values().any(|instance| instance.monitor.is_some())
    }

    /// Asks each MIG device for its processes. Also returns whether all have answered.
    pub(super) fn processes(&self) -> (Vec<GpuProcess>, bool) {
        let (mut all, mut is_complete) = (Vec::new(), !self.is_incomplete);
        for (&id, instance) in &self.by_id {
            let mut by_pid = BTreeMap::new();
            for (listed, outcome) in instance.devices.iter().map(processes::list) {
                is_complete &= outcome.is_ok();
                by_pid.extend(listed.into_iter().map(|process| (process.pid, process)));
            }
            all.extend(
                by_pid
                    .into_values()
                    .map(|process| GpuProcess { gpu_instance: Some(id), ..process }),
            );
        }
        (all, is_complete)
    }

    /// `processes` is the whole GPU's list, if that is complete.
    pub(super) fn read(
        &mut self,
        gpu: &Device,
        processes: Option<&[GpuProcess]>,
        slow_reads: bool,
    ) -> BTreeMap<u32, Readings> {
        // A process that names no instance could be on any of them.
        let processes =
            processes.filter(|all| all.iter().all(|process| process.gpu_instance.is_some()));
        let read = |(&id, instance): (&u32, &mut Instance)| {
            let by_gpm = instance.monitor.as_mut().map(|monitor| monitor.read(gpu, slow_reads));
            let mut readings = by_gpm.unwrap_or_default();
            // The devices of one instance share its memory.
            let memory = instance.devices.iter().find_map(|device| raw::memory(device).ok());
            readings[Metric::MemoryUsed] = memory.map(|memory| memory.used as i64);
            let is_here = |process: &&GpuProcess| process.gpu_instance == Some(id);
            readings[Metric::ProcessCount] =
                processes.map(|all| all.iter().filter(is_here).count() as i64);
            (id, readings)
        };
        self.by_id.iter_mut().map(read).collect()
    }
}
