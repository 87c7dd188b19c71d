//! NVML's constants, and the conversions that several features share.

use gpuinv_model::limits::GPUS_PER_NODE;
use nvml_wrapper::{
    Device, Nvml, enums::device::SampleValue, error::NvmlError, structs::device::FieldId,
};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_POWER_INSTANT;

use super::{
    Reading,
    calls::{self, Answer},
};

pub(super) use nvml_wrapper_sys::bindings::{
    nvmlClockId_enum_NVML_CLOCK_ID_APP_CLOCK_DEFAULT as APP_DEFAULT,
    nvmlClockId_enum_NVML_CLOCK_ID_APP_CLOCK_TARGET as APP_TARGET,
    nvmlClockId_enum_NVML_CLOCK_ID_CUSTOMER_BOOST_MAX as BOOST_MAX,
    nvmlClockType_enum_NVML_CLOCK_GRAPHICS as GRAPHICS,
    nvmlClockType_enum_NVML_CLOCK_MEM as MEMORY, nvmlClockType_enum_NVML_CLOCK_SM as SM,
    nvmlClockType_enum_NVML_CLOCK_VIDEO as VIDEO,
    nvmlEccCounterType_enum_NVML_AGGREGATE_ECC as AGGREGATE,
    nvmlEccCounterType_enum_NVML_VOLATILE_ECC as VOLATILE,
    nvmlEncoderQueryType_enum_NVML_ENCODER_QUERY_AV1 as AV1,
    nvmlEncoderQueryType_enum_NVML_ENCODER_QUERY_H264 as H264,
    nvmlEncoderQueryType_enum_NVML_ENCODER_QUERY_HEVC as HEVC,
    nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED as CORRECTED,
    nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED as UNCORRECTED,
    nvmlMemoryLocation_enum_NVML_MEMORY_LOCATION_DRAM as DRAM,
    nvmlMemoryLocation_enum_NVML_MEMORY_LOCATION_L1_CACHE as L1_CACHE,
    nvmlMemoryLocation_enum_NVML_MEMORY_LOCATION_L2_CACHE as L2_CACHE,
    nvmlMemoryLocation_enum_NVML_MEMORY_LOCATION_REGISTER_FILE as REGISTERS,
    nvmlPcieUtilCounter_enum_NVML_PCIE_UTIL_RX_BYTES as RECEIVED,
    nvmlPcieUtilCounter_enum_NVML_PCIE_UTIL_TX_BYTES as SENT,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_BOARD_LIMIT as BOARD_LIMIT,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_LOW_UTILIZATION as LOW_UTILIZATION,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_POWER as POWER,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_RELIABILITY as RELIABILITY,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_SYNC_BOOST as SYNC_BOOST,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_THERMAL as THERMAL,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_TOTAL_APP_CLOCKS as BELOW_APP_CLOCKS,
    nvmlPerfPolicyType_enum_NVML_PERF_POLICY_TOTAL_BASE_CLOCKS as BELOW_BASE_CLOCKS,
    nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU as GPU_SENSOR,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_CURR as ACOUSTIC,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_MAX as ACOUSTIC_MAX,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_MIN as ACOUSTIC_MIN,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_GPS_CURR as GPS,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_GPU_MAX as GPU_MAX,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_MEM_MAX as MEMORY_MAX,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_SHUTDOWN as SHUTDOWN,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_SLOWDOWN as SLOWDOWN,
};

/// Names of enumerated values, from 0 up.
pub(super) const BUS_TYPES: &[&str] = &["unknown", "pci", "pcie", "fpci", "agp"];
pub(super) const OPERATION_MODES: &[&str] = &["all_on", "compute", "low_dp"];

pub(super) fn count(count: impl Into<u64>) -> Reading {
    Reading::Count(count.into())
}

pub(super) fn flag(flag: u32) -> Reading {
    Reading::Flag(flag != 0)
}

/// NVML counts in milliwatts and millijoules.
pub(super) fn thousandths(count: impl Into<u64>) -> Reading {
    Reading::Number(count.into() as f64 / 1000.0)
}

pub(super) fn named(value: u32, names: &[&str]) -> Reading {
    Reading::Text(names.get(value as usize).map_or(value.to_string(), |&name| name.to_owned()))
}

/// The indices of the GPUs that can be opened.
pub(super) fn available(nvml: &Nvml) -> Answer<Reading> {
    let indices = 0..nvml.device_count()?.min(GPUS_PER_NODE as u32);
    let open = indices.filter(|&index| nvml.device_by_index(index).is_ok());
    Ok(Reading::Text(open.map(|index| index.to_string()).collect::<Vec<_>>().join(",")))
}

/// One entry of the summary of the current performance level's clocks.
pub(super) fn level(gpu: &Device, key: &str) -> Answer<u32> {
    let summary = calls::clock_summary(gpu)?;
    let mut entries = summary.split([',', ';']).filter_map(|entry| entry.split_once('='));
    let entry = entries.find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    entry.and_then(|(_, value)| value.trim().parse().ok()).ok_or(NvmlError::NotSupported)
}

pub(super) fn pstate(gpu: &Device) -> Answer<u32> {
    const UNKNOWN: u32 = 32;
    Some(calls::performance_state(gpu)?).filter(|&it| it != UNKNOWN).ok_or(NvmlError::NotSupported)
}

/// NVML gives the highest speed as a code, and the current one as a number.
pub(super) fn max_pcie_rate(gpu: &Device) -> Answer<u32> {
    const RATES: [u32; 6] = [2500, 5000, 8000, 16000, 32000, 64000];
    let code = calls::max_pcie_speed(gpu)? as usize;
    code.checked_sub(1).and_then(|at| RATES.get(at).copied()).ok_or(NvmlError::NotSupported)
}

pub(super) fn violation(gpu: &Device, policy: u32) -> Answer<Reading> {
    let time = calls::violation(gpu, policy)?;
    Ok(Reading::Text(format!("{}:{}", time.referenceTime, time.violationTime)))
}

pub(super) fn instant_milliwatts(gpu: &Device) -> Answer<u64> {
    let field = gpu.field_values_for(&[FieldId(NVML_FI_DEV_POWER_INSTANT)])?.pop();
    match field.ok_or(NvmlError::NotSupported)??.value? {
        SampleValue::U32(milliwatts) => Ok(milliwatts.into()),
        SampleValue::U64(milliwatts) => Ok(milliwatts),
        _ => Err(NvmlError::NotSupported),
    }
}
