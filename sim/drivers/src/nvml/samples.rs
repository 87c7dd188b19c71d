//! The NVML functions that return a GPU's samples.

use super::{gpu::Gpu, sys};
use crate::out::Out;

getter!(nvmlDeviceGetTemperature(_sensor) -> celsius: u32 = "temp");
getter!(nvmlDeviceGetPowerUsage() -> milliwatts: u32 = "power");
getter!(nvmlDeviceGetTotalEnergyConsumption() -> millijoules: u64 = "energy");
// The kinds are 0 for graphics, 1 for SM, 2 for memory and 3 for video.
getter!(nvmlDeviceGetClockInfo(kind) -> mhz: u32 = "clock_{kind}");
getter!(nvmlDeviceGetFanSpeed_v2(_fan) -> percent: u32 = "fan");
getter!(nvmlDeviceGetPerformanceState() -> state: u32 = "pstate");
getter!(nvmlDeviceGetCurrentClocksEventReasons() -> bits: u64 = "throttle");
getter!(nvmlDeviceGetCurrentClocksThrottleReasons() -> bits: u64 = "throttle");
getter!(nvmlDeviceGetCurrPcieLinkGeneration() -> generation: u32 = "pcie_gen");
getter!(nvmlDeviceGetCurrPcieLinkWidth() -> width: u32 = "pcie_width");
getter!(nvmlDeviceGetDecoderUtilization() -> percent: u32 = "decoder/0", period: u32 = "decoder/1");

gpu_function!(nvmlDeviceGetUtilizationRates(gpu, rates: Out<sys::nvmlUtilization_t>) {
    let (util, memory) = (gpu.number("util")? as u32, gpu.number("memory_util")? as u32);
    rates.put(sys::nvmlUtilization_t { gpu: util, memory });
    Ok(())
});

gpu_function!(nvmlDeviceGetMemoryInfo_v2(gpu, info: Out<sys::nvmlMemory_v2_t>) {
    memory(&gpu).map(|memory| info.put(memory))
});

// The first version counts the driver's reserve as used.
gpu_function!(nvmlDeviceGetMemoryInfo(gpu, info: Out<sys::nvmlMemory_t>) {
    let sys::nvmlMemory_v2_t { total, free, used, reserved, .. } = memory(&gpu)?;
    info.put(sys::nvmlMemory_t { total, free, used: used + reserved });
    Ok(())
});

gpu_function!(nvmlDeviceGetFieldValues(gpu, count: i32, fields: Out<sys::nvmlFieldValue_t>) {
    let answer = |mut field: sys::nvmlFieldValue_t| {
        // A field that has a value for each link is a list.
        let key = format!("fields/{}", field.fieldId);
        let value = gpu.number(&format!("{key}/{}", field.scopeId)).or_else(|_| gpu.number(&key));
        field.nvmlReturn = value.err().unwrap_or(0);
        field.valueType = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field.value.ullVal = value.unwrap_or(0);
        field
    };
    let asked = (0..count.max(0) as usize).filter_map(|at| fields.get(at));
    let answers: Vec<_> = asked.map(answer).collect();
    fields.put_all(&answers, answers.len());
    Ok(())
});

fn memory(gpu: &Gpu) -> Result<sys::nvmlMemory_v2_t, u32> {
    let total = gpu.number("memory")?;
    let [used, reserved] =
        ["memory_used", "memory_reserved"].map(|key| gpu.number(key).unwrap_or(0));
    let version = size_of::<sys::nvmlMemory_v2_t>() as u32 | 2 << 24;
    Ok(sys::nvmlMemory_v2_t {
        version,
        total,
        reserved,
        used,
        free: total.saturating_sub(used).saturating_sub(reserved),
    })
}
