//! The NVML calls that nvml-wrapper lacks, or for which it loses information.
#![allow(unsafe_code)]

use nvml_wrapper::{
    Device, enums::device::SampleValue, error::NvmlError, structs::device::FieldId,
};
use nvml_wrapper_sys::bindings::{
    NVML_GPU_FABRIC_STATE_COMPLETED, nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t, nvmlMemory_t,
};

use super::library::call;

/// Calls `function(gpu, arguments…, &mut answer)`, and gives the answer.
macro_rules! query {
    ($gpu:ident, $function:ident $(, $argument:expr)* => $answer:expr) => {{
        let mut answer = $answer;
        call!($function($gpu $(, $argument)*, (&raw mut answer).cast())).map(|()| answer)
    }};
}

/// The wrapper fails on an architecture that it has no name for.
pub(super) fn architecture(gpu: &Device) -> Result<u32, NvmlError> {
    query!(gpu, nvmlDeviceGetArchitecture => 0u32)
}

/// The wrapper drops the bits that it has no name for.
pub(super) fn clock_event_reasons(gpu: &Device) -> Result<u64, NvmlError> {
    query!(gpu, nvmlDeviceGetCurrentClocksEventReasons => 0u64)
        .or_else(|_| query!(gpu, nvmlDeviceGetCurrentClocksThrottleReasons => 0u64))
}

/// The wrapper always answers "unknown".
pub(super) fn nvlink_remote_type(gpu: &Device, link: u32) -> Result<u32, NvmlError> {
    query!(gpu, nvmlDeviceGetNvLinkRemoteDeviceType, link => 0u32)
}

pub(super) fn gpu_instance(mig: &Device) -> Result<u32, NvmlError> {
    query!(mig, nvmlDeviceGetGpuInstanceId => 0u32)
}

pub(super) fn compute_instance(mig: &Device) -> Result<u32, NvmlError> {
    query!(mig, nvmlDeviceGetComputeInstanceId => 0u32)
}

/// Reads the memory sizes. As in nvidia-smi, `used` excludes the driver's reserve, except with old
/// drivers that do not report it.
pub(super) fn memory(gpu: &Device) -> Result<nvmlMemory_t, NvmlError> {
    match gpu.memory_info() {
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            query!(gpu, nvmlDeviceGetMemoryInfo => nvmlMemory_t { total: 0, free: 0, used: 0 })
        }
        answer => answer.map(|v2| nvmlMemory_t { total: v2.total, free: v2.free, used: v2.used }),
    }
}

/// The cluster's UUID and the clique's id, once the GPU has joined a fabric.
pub(super) fn fabric(gpu: &Device) -> Result<Option<([u8; 16], u32)>, NvmlError> {
    let v1 = nvmlGpuFabricInfo_t { clusterUuid: [0; 16], status: 0, cliqueId: 0, state: 0 };
    let v2 = nvmlGpuFabricInfo_v2_t {
        version: size_of::<nvmlGpuFabricInfo_v2_t>() as u32 | 2 << 24,
        clusterUuid: [0; 16],
        status: 0,
        cliqueId: 0,
        state: 0,
        healthMask: 0,
    };
    let (state, status, cluster, clique) = query!(gpu, nvmlDeviceGetGpuFabricInfoV => v2)
        .map(|info| (info.state, info.status, info.clusterUuid, info.cliqueId))
        .or_else(|_| {
            query!(gpu, nvmlDeviceGetGpuFabricInfo => v1)
                .map(|info| (info.state, info.status, info.clusterUuid, info.cliqueId))
        })?;
    let joined = u32::from(state) == NVML_GPU_FABRIC_STATE_COMPLETED && status == 0;
    Ok(joined.then_some((cluster, clique)))
}

/// Reads several fields in one call. Answers are matched by position, because some drivers change
/// the ids.
pub(super) fn fields<const N: usize>(gpu: &Device, ids: [u32; N]) -> [Option<i64>; N] {
    let mut answers = gpu.field_values_for(&ids.map(FieldId)).unwrap_or_default().into_iter();
    ids.map(|_| match answers.next()?.ok()?.value.ok()? {
        SampleValue::U32(value) => Some(value.into()),
        SampleValue::U64(value) => value.try_into().ok(),
        SampleValue::I64(value) => Some(value),
        SampleValue::F64(value) => value.is_finite().then_some(value as i64),
    })
}
