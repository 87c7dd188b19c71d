//! Lists the processes on a GPU or a MIG device.
#![allow(unsafe_code)]

use std::collections::BTreeSet;

use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlProcessInfo_v2_t};

use super::library::is_missing_function;
use crate::observations::GpuProcess;

const FIRST_ROOM: u32 = 32;
/// A driver that asks for more room than this is wrong.
const MAX_ROOM: u32 = 1 << 16;

type ListFunction = unsafe extern "C" fn(nvmlDevice_t, *mut u32, *mut nvmlProcessInfo_v2_t) -> u32;

/// Returns each process once, and whether the compute processes could be listed. The other lists
/// only add to that one, and many GPUs do not have them.
pub(super) fn list(device: &Device) -> (Vec<GpuProcess>, Result<(), NvmlError>) {
    let nvml = device.nvml().lib();
    // Versions 2 and 3 have the same entries, but early R535 drivers write longer ones from 3.
    let ask = |v2, v3| match nvml_sym(v2).and_then(|&v2| entries(device, v2)) {
        Err(error) if is_missing_function(&error) => entries(device, *nvml_sym(v3)?),
        answer => answer,
    };
    let compute = ask(
        nvml.nvmlDeviceGetComputeRunningProcesses_v2.as_ref(),
        nvml.nvmlDeviceGetComputeRunningProcesses_v3.as_ref(),
    );
    let mps = ask(
        nvml.nvmlDeviceGetMPSComputeRunningProcesses_v2.as_ref(),
        nvml.nvmlDeviceGetMPSComputeRunningProcesses_v3.as_ref(),
    );
    let graphics = ask(
        nvml.nvmlDeviceGetGraphicsRunningProcesses_v2.as_ref(),
        nvml.nvmlDeviceGetGraphicsRunningProcesses_v3.as_ref(),
    );

    let mut processes: Vec<GpuProcess> = Vec::new();
    for (entries, compute) in [(&compute, true), (&mps, true), (&graphics, false)] {
        let listed: BTreeSet<_> = processes.iter().map(|process| process.pid).collect();
        let new = entries.iter().flatten().filter(|entry| !listed.contains(&entry.pid));
        // All ones means "not available".
        processes.extend(new.map(|entry| GpuProcess {
            pid: entry.pid,
            compute,
            memory_bytes: Some(entry.usedGpuMemory).filter(|&bytes| bytes != u64::MAX),
            gpu_instance: Some(entry.gpuInstanceId).filter(|&id| id != u32::MAX),
        }));
    }
    (processes, compute.map(drop))
}

fn entries(
    device: &Device,
    function: ListFunction,
) -> Result<Vec<nvmlProcessInfo_v2_t>, NvmlError> {
    let blank =
        nvmlProcessInfo_v2_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
    let mut room = FIRST_ROOM;
    loop {
        // Twice the room that the driver is told of, in case its entries are longer.
        let (mut entries, mut count) = (vec![blank; 2 * room as usize], room);
        // SAFETY: the handle is valid while `Device` lives, and the buffer has that much room.
        match nvml_try(unsafe { function(device.handle(), &raw mut count, entries.as_mut_ptr()) }) {
            // The list can grow before the next call.
            Err(NvmlError::InsufficientSize(_)) if room < MAX_ROOM => {
                room = count.max(room).saturating_mul(2).min(MAX_ROOM);
            }
            answer => {
                entries.truncate(count.min(room) as usize);
                return answer.map(|()| entries);
            }
        }
    }
}
