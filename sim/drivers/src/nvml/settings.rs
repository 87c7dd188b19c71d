//! The settings of a GPU: their setters, and the getters that only `features` calls.
//!
//! Kinds of clock, threshold, counter and the like go into the keys by NVML's numbers.

use std::array;

use serde_json::{Value, json};

use super::{Done, INSUFFICIENT_SIZE, INVALID_ARGUMENT, NOT_SUPPORTED, gpu::Gpu, sys};
use crate::out::Out;

// The ids are 1 for the application target, 2 for its default and 3 for the highest boost.
getter!(nvmlDeviceGetClock(kind, id) -> mhz: u32 = "clock_{kind}_{id}");
getter!(nvmlDeviceGetPowerManagementLimit() -> limit: u32 = "power_limit");
getter!(nvmlDeviceGetTemperatureThreshold(kind) -> celsius: u32 = "threshold_{kind}");
getter!(nvmlDeviceGetGpuOperationMode() -> now: u32 = "gom", next: u32 = "gom_next");
getter!(nvmlDeviceGetDefaultEccMode() -> mode: u32 = "ecc_default");
getter!(nvmlDeviceGetMemoryErrorCounter(kind, counter, place) -> count: u64 = "ecc_counts_{counter}/{kind}_{place}");
getter!(nvmlDeviceGetBusType() -> kind: u32 = "bus_type");
getter!(nvmlDeviceGetPcieLinkMaxSpeed() -> code: u32 = "pcie_max_speed");
getter!(nvmlDeviceGetEncoderUtilization() -> percent: u32 = "encoder/0", period: u32 = "encoder/1");

setter!(nvmlDeviceSetPowerManagementLimit(limit) -> "power_limit" = limit);
setter!(nvmlDeviceSetEccMode(mode) -> "ecc_next" = mode != 0);
setter!(nvmlDeviceSetGpuOperationMode(mode) -> "gom_next" = mode);
setter!(nvmlDeviceSetGpuLockedClocks(low, high) -> "gpu_lock" = [low, high]);
setter!(nvmlDeviceSetMemoryLockedClocks(low, high) -> "memory_lock" = [low, high]);
setter!(nvmlDeviceResetGpuLockedClocks() -> "gpu_lock" = json!([]));
setter!(nvmlDeviceResetMemoryLockedClocks() -> "memory_lock" = json!([]));

gpu_function!(nvmlDeviceSetApplicationsClocks(gpu, memory: u32, graphics: u32) {
    let fits = graphics_clocks(&gpu, memory)?.contains(&graphics);
    if fits { set_application_clocks(&gpu, memory.into(), graphics.into()) } else { Err(INVALID_ARGUMENT) }
});

gpu_function!(nvmlDeviceResetApplicationsClocks(gpu) {
    set_application_clocks(&gpu, gpu.number("clock_2_2")?, gpu.number("clock_0_2")?)
});

gpu_function!(nvmlDeviceSetTemperatureThreshold(gpu, kind: u32, celsius: Out<i32>) {
    gpu.set(&format!("threshold_{kind}"), celsius.get(0).ok_or(INVALID_ARGUMENT)?)
});

gpu_function!(nvmlDeviceClearEccErrorCounts(gpu, counter: u32) {
    let key = format!("ecc_counts_{counter}");
    let counts = gpu.value(&key).as_object().ok_or(NOT_SUPPORTED)?;
    gpu.set(&key, counts.keys().map(|name| (name, 0)).collect::<Value>())
});

// `supported_clocks` maps each memory clock to its graphics clocks.
gpu_function!(nvmlDeviceGetSupportedMemoryClocks(gpu, count: Out<u32>, list: Out<u32>) {
    let clocks = gpu.value("supported_clocks").as_object().ok_or(NOT_SUPPORTED)?;
    put_clocks(&clocks.keys().flat_map(|mhz| mhz.parse()).collect::<Vec<_>>(), &count, &list)
});

gpu_function!(nvmlDeviceGetSupportedGraphicsClocks(gpu, memory: u32, count: Out<u32>, list: Out<u32>) {
    put_clocks(&graphics_clocks(&gpu, memory)?, &count, &list)
});

gpu_function!(nvmlDeviceGetCurrentClockFreqs(gpu, summary: Out<sys::nvmlDeviceCurrentClockFreqs_v1_t>) {
    let version = size_of::<sys::nvmlDeviceCurrentClockFreqs_v1_t>() as u32 | 1 << 24;
    if summary.get(0).is_none_or(|asked| asked.version != version) {
        return Err(sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    }
    let mut text = gpu.value("clock_summary").as_str().ok_or(NOT_SUPPORTED)?.bytes();
    let str_ = array::from_fn(|_| text.next().unwrap_or(0) as _);
    summary.put(sys::nvmlDeviceCurrentClockFreqs_v1_t { version, str_ });
    Ok(())
});

gpu_function!(nvmlDeviceGetViolationStatus(gpu, policy: u32, time: Out<sys::nvmlViolationTime_t>) {
    let [reference, violation] = [0, 1].map(|at| gpu.number(&format!("violation_{policy}/{at}")));
    time.put(sys::nvmlViolationTime_t { referenceTime: reference?, violationTime: violation? });
    Ok(())
});

fn set_application_clocks(gpu: &Gpu, memory: u64, graphics: u64) -> Done {
    gpu.set("clock_2_1", memory)?;
    gpu.set("clock_0_1", graphics)
}

fn graphics_clocks(gpu: &Gpu, memory: u32) -> Result<Vec<u32>, u32> {
    let clocks = gpu.value(&format!("supported_clocks/{memory}")).clone();
    serde_json::from_value(clocks).map_err(|_| NOT_SUPPORTED)
}

fn put_clocks(clocks: &[u32], count: &Out<u32>, list: &Out<u32>) -> Done {
    let room = count.get(0).unwrap_or(0) as usize;
    count.put(clocks.len() as u32);
    list.put_all(clocks, room);
    if clocks.len() > room { Err(INSUFFICIENT_SIZE) } else { Ok(()) }
}
