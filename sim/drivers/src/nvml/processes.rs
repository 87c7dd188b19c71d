//! The NVML functions that list the processes on a GPU or a MIG device.

use serde_json::Value;

use super::{Done, INSUFFICIENT_SIZE, gpu::Gpu, number};
use crate::{
    out::Out,
    scenario::{self, items},
};

/// Exports versions 2 and 3 of a list. A fault on either name fails only that version.
macro_rules! list {
    ($v2:ident, $v3:ident = $key:literal) => {
        gpu_function!($v2(gpu, count: Out<u32>, list: Out<u64>) {
            put_processes(&gpu, $key, false, &count, &list)
        });
        gpu_function!($v3(gpu, count: Out<u32>, list: Out<u64>) {
            let are_long = scenario::current()["nvml"]["long_process_entries"] == true;
            put_processes(&gpu, $key, are_long, &count, &list)
        });
    };
}

list!(
    nvmlDeviceGetComputeRunningProcesses_v2,
    nvmlDeviceGetComputeRunningProcesses_v3 = "processes"
);
list!(
    nvmlDeviceGetGraphicsRunningProcesses_v2,
    nvmlDeviceGetGraphicsRunningProcesses_v3 = "graphics_processes"
);
list!(
    nvmlDeviceGetMPSComputeRunningProcesses_v2,
    nvmlDeviceGetMPSComputeRunningProcesses_v3 = "mps_processes"
);

/// A number in place of the list is an error code. An entry has three words, or four if they
/// `are_long`, as from early R535 drivers.
fn put_processes(gpu: &Gpu, key: &str, are_long: bool, count: &Out<u32>, list: &Out<u64>) -> Done {
    if let Ok(error) = gpu.number(key) {
        return Err(error as u32);
    }
    let words = if are_long { 4 } else { 3 };
    let entry = |process: &Value| {
        // All ones means "not available".
        let field = |key| number(&process[key]).unwrap_or(u64::MAX);
        let instances = field("compute_instance") << 32 | field("gpu_instance") & 0xffff_ffff;
        [field("pid") & 0xffff_ffff, field("memory"), instances, 0].into_iter().take(words)
    };
    let processes = items(gpu.value(key));
    let room = count.get(0).unwrap_or(0) as usize;
    count.put(processes.len() as u32);
    list.put_all(&Vec::from_iter(processes.iter().flat_map(entry)), room * words);
    if processes.len() > room { Err(INSUFFICIENT_SIZE) } else { Ok(()) }
}
