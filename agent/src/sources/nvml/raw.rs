//! The NVML calls that nvml-wrapper lacks, or for which it loses information.
#![allow(unsafe_code)]

use std::mem::zeroed;

use nvml_wrapper::{Device, error::NvmlError};
use nvml_wrapper_sys::bindings::*;

use super::library::{call, is_missing_function};
use crate::observations::FabricStatus;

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

/// NVML's version number for a structure.
fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

/// Makes one of NVML's structures, with zeros in all fields but those given.
macro_rules! blank {
    ($type:ident { $($field:ident: $value:expr),* }) => {
        // SAFETY: NVML's structures hold only numbers, for which zero is valid.
        $type { $($field: $value,)* ..unsafe { zeroed() } }
    };
}

pub(super) struct Memory {
    pub total: u64,
    pub used: u64,
    pub reserved: Option<u64>,
}

/// Reads the memory sizes. As in nvidia-smi, `used` excludes the driver's reserve, except with old
/// drivers that do not report it.
pub(super) fn memory(gpu: &Device) -> Result<Memory, NvmlError> {
    match gpu.memory_info() {
        Err(error) if is_missing_function(&error) => {
            let v1 = query!(gpu, nvmlDeviceGetMemoryInfo => blank!(nvmlMemory_t {}))?;
            Ok(Memory { total: v1.total, used: v1.used, reserved: None })
        }
        answer => {
            answer.map(|v2| Memory { total: v2.total, used: v2.used, reserved: Some(v2.reserved) })
        }
    }
}

/// The wrapper fails on a mode that it has no name for.
pub(super) fn compute_mode(gpu: &Device) -> Result<u32, NvmlError> {
    query!(gpu, nvmlDeviceGetComputeMode => 0u32)
}

pub(super) struct Fabric {
    pub status: FabricStatus,
    /// The cluster's UUID and the clique's id, once the GPU has joined.
    pub clique: Option<([u8; 16], u32)>,
}

/// Asks for each version of the answer in turn, the newest first.
pub(super) fn fabric(gpu: &Device) -> Result<Fabric, NvmlError> {
    let fabric = |state: u8, status, clique, health_mask, health_summary| {
        let state = u32::from(state);
        let has_joined = state == NVML_GPU_FABRIC_STATE_COMPLETED && status == 0;
        let status = FabricStatus { state, status, health_mask, health_summary };
        Fabric { status, clique: has_joined.then_some(clique) }
    };
    let v3 = blank!(nvmlGpuFabricInfo_v3_t { version: version::<nvmlGpuFabricInfo_v3_t>(3) });
    if let Ok(v3) = query!(gpu, nvmlDeviceGetGpuFabricInfoV => v3) {
        let (clique, summary) = ((v3.clusterUuid, v3.cliqueId), v3.healthSummary.into());
        return Ok(fabric(v3.state, v3.status, clique, Some(v3.healthMask), Some(summary)));
    }
    let v2 = blank!(nvmlGpuFabricInfo_v2_t { version: version::<nvmlGpuFabricInfo_v2_t>(2) });
    if let Ok(v2) = query!(gpu, nvmlDeviceGetGpuFabricInfoV => v2) {
        let clique = (v2.clusterUuid, v2.cliqueId);
        return Ok(fabric(v2.state, v2.status, clique, Some(v2.healthMask), None));
    }
    let v1 = query!(gpu, nvmlDeviceGetGpuFabricInfo => blank!(nvmlGpuFabricInfo_t {}))?;
    Ok(fabric(v1.state, v1.status, (v1.clusterUuid, v1.cliqueId), None, None))
}

/// Whether a virtual GPU has its licence. `None` for a GPU that needs none.
pub(super) fn licensed(gpu: &Device) -> Result<Option<bool>, NvmlError> {
    let guest = nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_VGPU;
    if query!(gpu, nvmlDeviceGetVirtualizationMode => 0u32).is_ok_and(|mode| mode != guest) {
        return Ok(None);
    }
    let all = query!(gpu, nvmlDeviceGetGridLicensableFeatures_v4 => blank!(nvmlGridLicensableFeatures_t {}))?;
    let features = all.gridLicensableFeatures.iter().take(all.licensableFeaturesCount as usize);
    let any_licensed = features.map(|feature| feature.featureState != 0).max();
    Ok(any_licensed.filter(|_| all.isGridLicenseSupported != 0))
}

pub(super) fn sram_threshold_exceeded(gpu: &Device) -> Result<bool, NvmlError> {
    let status =
        blank!(nvmlEccSramErrorStatus_v1_t { version: version::<nvmlEccSramErrorStatus_v1_t>(1) });
    Ok(query!(gpu, nvmlDeviceGetSramEccErrorStatus => status)?.bThresholdExceeded != 0)
}

/// The number of memory banks that have no spare row left.
pub(super) fn exhausted_banks(gpu: &Device) -> Result<u32, NvmlError> {
    Ok(query!(gpu, nvmlDeviceGetRowRemapperHistogram => blank!(nvmlRowRemapperHistogramValues_t {}))?.none)
}

pub(super) fn repair_pending(gpu: &Device) -> Result<bool, NvmlError> {
    let status = blank!(nvmlRepairStatus_v1_t { version: version::<nvmlRepairStatus_v1_t>(1) });
    let status = query!(gpu, nvmlDeviceGetRepairStatus => status)?;
    Ok(status.bChannelRepairPending != 0 || status.bTpcRepairPending != 0)
}

/// Reads several fields in one call.
pub(super) fn fields<const N: usize>(gpu: &Device, ids: [u32; N]) -> [Option<i64>; N] {
    let mut answers = scoped_fields(gpu, &ids.map(|id| (id, 0))).into_iter();
    ids.map(|_| answers.next()?)
}

/// Reads fields by their id and scope, such as a link's number. Answers are matched by position,
/// because some drivers change the ids. The result is empty if the call fails.
pub(super) fn scoped_fields(gpu: &Device, asked: &[(u32, u32)]) -> Vec<Option<i64>> {
    let field =
        |&(id, scope): &(u32, u32)| blank!(nvmlFieldValue_t { fieldId: id, scopeId: scope });
    let mut fields: Vec<_> = asked.iter().map(field).collect();
    let (count, start) = (fields.len() as i32, fields.as_mut_ptr());
    match call!(nvmlDeviceGetFieldValues(gpu, count, start)) {
        Ok(()) => fields.iter().map(field_value).collect(),
        Err(_) => Vec::new(),
    }
}

#[allow(non_upper_case_globals)]
fn field_value(field: &nvmlFieldValue_t) -> Option<i64> {
    if field.nvmlReturn != 0 {
        return None;
    }
    let value = field.value;
    // SAFETY: the union began as zeros, and any bits are valid for each of its numbers.
    unsafe {
        match field.valueType {
            nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => {
                value.dVal.is_finite().then_some(value.dVal as i64)
            }
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Some(value.uiVal.into()),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG => value.ulVal.try_into().ok(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => value.ullVal.try_into().ok(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => Some(value.sllVal),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => Some(value.siVal.into()),
            _ => None,
        }
    }
}
