//! The NVML calls behind the features, with plain numbers. nvml-wrapper lacks many of them, and fails
//! on enumerated values that are newer than it is.
#![allow(unsafe_code)]

use nvml_wrapper::{Device, error::NvmlError};
use nvml_wrapper_sys::bindings::{nvmlDeviceCurrentClockFreqs_v1_t, nvmlViolationTime_t};

use crate::sources::nvml::library::call;

pub(super) type Answer<T> = Result<T, NvmlError>;

/// The buffer size for a list of clocks. A GPU offers a few hundred.
const MAX_CLOCKS: usize = 4096;

/// `name(arguments) -> answers = function;`, where every argument is a `u32`.
macro_rules! getters {
    ($($name:ident($($argument:ident),*) -> $($answer:ident: $type:ty),+ = $function:ident;)*) => {$(
        #[allow(unused_parens)]
        pub(super) fn $name(gpu: &Device $(, $argument: u32)*) -> Answer<($($type),+)> {
            $(let mut $answer: $type = 0;)+
            call!($function(gpu $(, $argument)* $(, &raw mut $answer)+))?;
            Ok(($($answer),+))
        }
    )*};
}

macro_rules! setters {
    ($($name:ident($($argument:ident),*) = $function:ident;)*) => {$(
        pub(super) fn $name(gpu: &Device $(, $argument: u32)*) -> Answer<()> {
            call!($function(gpu $(, $argument)*))
        }
    )*};
}

getters! {
    bus_type() -> kind: u32 = nvmlDeviceGetBusType;
    clock(kind, id) -> mhz: u32 = nvmlDeviceGetClock;
    current_clock(kind) -> mhz: u32 = nvmlDeviceGetClockInfo;
    decoder_usage() -> percent: u32, period: u32 = nvmlDeviceGetDecoderUtilization;
    default_ecc_mode() -> mode: u32 = nvmlDeviceGetDefaultEccMode;
    ecc_mode() -> current: u32, pending: u32 = nvmlDeviceGetEccMode;
    encoder_capacity(codec) -> percent: u32 = nvmlDeviceGetEncoderCapacity;
    encoder_usage() -> percent: u32, period: u32 = nvmlDeviceGetEncoderUtilization;
    gpu_max_pcie_generation() -> generation: u32 = nvmlDeviceGetGpuMaxPcieLinkGeneration;
    jpeg_usage() -> percent: u32, period: u32 = nvmlDeviceGetJpgUtilization;
    max_pcie_speed() -> code: u32 = nvmlDeviceGetPcieLinkMaxSpeed;
    memory_errors(kind, counter, location) -> count: u64 = nvmlDeviceGetMemoryErrorCounter;
    multi_gpu_board() -> flag: u32 = nvmlDeviceGetMultiGpuBoard;
    operation_mode() -> current: u32, pending: u32 = nvmlDeviceGetGpuOperationMode;
    optical_flow_usage() -> percent: u32, period: u32 = nvmlDeviceGetOfaUtilization;
    pcie_speed() -> speed: u32 = nvmlDeviceGetPcieSpeed;
    pcie_throughput(direction) -> rate: u32 = nvmlDeviceGetPcieThroughput;
    performance_state() -> state: u32 = nvmlDeviceGetPerformanceState;
    temperature(sensor) -> celsius: u32 = nvmlDeviceGetTemperature;
    threshold(kind) -> celsius: u32 = nvmlDeviceGetTemperatureThreshold;
}

setters! {
    clear_ecc_counts(counter) = nvmlDeviceClearEccErrorCounts;
    lock_gpu_clocks(lowest, highest) = nvmlDeviceSetGpuLockedClocks;
    lock_memory_clocks(lowest, highest) = nvmlDeviceSetMemoryLockedClocks;
    reset_application_clocks() = nvmlDeviceResetApplicationsClocks;
    set_application_clocks(memory, graphics) = nvmlDeviceSetApplicationsClocks;
    set_ecc_mode(mode) = nvmlDeviceSetEccMode;
    set_operation_mode(mode) = nvmlDeviceSetGpuOperationMode;
    set_power_limit(milliwatts) = nvmlDeviceSetPowerManagementLimit;
    unlock_gpu_clocks() = nvmlDeviceResetGpuLockedClocks;
    unlock_memory_clocks() = nvmlDeviceResetMemoryLockedClocks;
}

pub(super) fn set_threshold(gpu: &Device, kind: u32, celsius: u32) -> Answer<()> {
    let mut celsius = celsius.cast_signed();
    call!(nvmlDeviceSetTemperatureThreshold(gpu, kind, &raw mut celsius))
}

pub(super) fn violation(gpu: &Device, policy: u32) -> Answer<nvmlViolationTime_t> {
    let mut time = nvmlViolationTime_t { referenceTime: 0, violationTime: 0 };
    call!(nvmlDeviceGetViolationStatus(gpu, policy, &raw mut time))?;
    Ok(time)
}

/// A list such as `perf=0, nvclock=1980, nvclockmin=345`.
pub(super) fn clock_summary(gpu: &Device) -> Answer<String> {
    let version = size_of::<nvmlDeviceCurrentClockFreqs_v1_t>() as u32 | 1 << 24;
    let mut summary = nvmlDeviceCurrentClockFreqs_v1_t { version, str_: [0; _] };
    call!(nvmlDeviceGetCurrentClockFreqs(gpu, &raw mut summary))?;
    let text = summary.str_.iter().take_while(|&&byte| byte != 0);
    Ok(text.map(|byte| char::from(byte.to_ne_bytes()[0])).collect())
}

pub(super) fn memory_clocks(gpu: &Device) -> Answer<Vec<u32>> {
    clock_list(|count, list| call!(nvmlDeviceGetSupportedMemoryClocks(gpu, count, list)))
}

/// The graphics clocks that go with a memory clock.
pub(super) fn graphics_clocks(gpu: &Device, memory: u32) -> Answer<Vec<u32>> {
    clock_list(|count, list| call!(nvmlDeviceGetSupportedGraphicsClocks(gpu, memory, count, list)))
}

/// Reads a list of clocks, sorted from the lowest up. An empty list is an error.
fn clock_list(call: impl FnOnce(*mut u32, *mut u32) -> Answer<()>) -> Answer<Vec<u32>> {
    let (mut count, mut clocks) = (MAX_CLOCKS as u32, vec![0; MAX_CLOCKS]);
    call(&raw mut count, clocks.as_mut_ptr())?;
    clocks.truncate(count as usize);
    clocks.sort_unstable();
    if clocks.is_empty() { Err(NvmlError::NotSupported) } else { Ok(clocks) }
}
