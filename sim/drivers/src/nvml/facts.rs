//! The NVML functions that return a GPU's facts.
#![allow(non_snake_case)]

use std::array;

use serde_json::Value;

use super::{Done, NOT_FOUND, NOT_SUPPORTED, number, sys};
use crate::{out::Out, scenario};

const VERSION_MISMATCH: u32 = sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH;

text_getter!(nvmlDeviceGetName = "name");
text_getter!(nvmlDeviceGetUUID = "uuid");
text_getter!(nvmlDeviceGetSerial = "serial");
text_getter!(nvmlDeviceGetVbiosVersion = "vbios");
text_getter!(nvmlDeviceGetBoardPartNumber = "part_number");
getter!(nvmlDeviceGetMinorNumber() -> minor: u32 = "minor");
getter!(nvmlDeviceGetArchitecture() -> architecture: u32 = "architecture");
getter!(nvmlDeviceGetCudaComputeCapability() -> major: i32 = "compute_capability/0", minor: i32 = "compute_capability/1");
getter!(nvmlDeviceGetNumGpuCores() -> cores: u32 = "cuda_cores");
getter!(nvmlDeviceGetEnforcedPowerLimit() -> limit: u32 = "power_limit");
getter!(nvmlDeviceGetPowerManagementDefaultLimit() -> limit: u32 = "power_limit_default");
getter!(nvmlDeviceGetPowerManagementLimitConstraints() -> min: u32 = "power_limit_min", max: u32 = "power_limit_max");
getter!(nvmlDeviceGetEccMode() -> now: u32 = "ecc", next: u32 = "ecc_next");
getter!(nvmlDeviceGetMaxPcieLinkGeneration() -> generation: u32 = "pcie_max_gen");
getter!(nvmlDeviceGetMaxPcieLinkWidth() -> width: u32 = "pcie_max_width");
getter!(nvmlDeviceGetMigMode() -> now: u32 = "mig", next: u32 = "mig");
getter!(nvmlDeviceGetComputeMode() -> mode: u32 = "compute_mode");
getter!(nvmlDeviceGetPersistenceMode() -> mode: u32 = "persistence_mode");
getter!(nvmlDeviceGetVirtualizationMode() -> mode: u32 = "virtualization_mode");
getter!(nvmlDeviceGetGpuInstanceId() -> id: u32 = "gpu_instance");
getter!(nvmlDeviceGetComputeInstanceId() -> id: u32 = "compute_instance");
getter!(nvmlDeviceGetNvLinkState(link) -> active: u32 = "nvlinks/{link}/active");
getter!(nvmlDeviceGetNvLinkRemoteDeviceType(link) -> kind: u32 = "nvlinks/{link}/remote_type");

gpu_function!(nvmlDeviceGetPciInfo_v3(gpu, info: Out<sys::nvmlPciInfo_t>) {
    put_pci_info(gpu.value("bus_id"), gpu.number("pci_device_id").unwrap_or(0), &info)
});

gpu_function!(nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu, link: u32, info: Out<sys::nvmlPciInfo_t>) {
    put_pci_info(gpu.value(&format!("nvlinks/{link}/bus_id")), 0, &info)
});

gpu_function!(nvmlDeviceGetMaxMigDeviceCount(gpu, count: Out<u32>) {
    count.put(scenario::items(gpu.value("mig_devices")).len() as u32);
    Ok(())
});

// A null in the list is an empty slot.
gpu_function!(nvmlDeviceGetMigDeviceHandleByIndex(gpu, index: u32, handle: Out<usize>) {
    gpu.value(&format!("mig_devices/{index}")).as_object().ok_or(NOT_FOUND)?;
    handle.put(gpu.mig_handle(index as usize));
    Ok(())
});

gpu_function!(nvmlDeviceGetAttributes_v2(mig, attributes: Out<sys::nvmlDeviceAttributes_t>) {
    attributes.put(sys::nvmlDeviceAttributes_t {
        multiprocessorCount: mig.number("sm_count")? as u32,
        sharedCopyEngineCount: 0,
        sharedDecoderCount: 0,
        sharedEncoderCount: 0,
        sharedJpegCount: 0,
        sharedOfaCount: 0,
        gpuInstanceSliceCount: 0,
        computeInstanceSliceCount: 0,
        memorySizeMB: mig.number("memory")? >> 20,
    });
    Ok(())
});

// A fabric without a `summary` is that of a driver from before version 3.
gpu_function!(nvmlDeviceGetGpuFabricInfoV(gpu, info: Out<u32>) {
    let sys::nvmlGpuFabricInfo_t { clusterUuid, status, cliqueId, state } = fabric(gpu.value("fabric"))?;
    let (version, healthMask) = (info.get(0).unwrap_or(0), gpu.number("fabric/mask").unwrap_or(0) as u32);
    match gpu.number("fabric/summary") {
        Ok(summary) if is_version::<sys::nvmlGpuFabricInfo_v3_t>(version, 3) => {
            let healthSummary = summary as u8;
            let v3 = sys::nvmlGpuFabricInfo_v3_t { version, clusterUuid, status, cliqueId, state, healthMask, healthSummary };
            info.cast().put(v3);
        }
        _ if is_version::<sys::nvmlGpuFabricInfo_v2_t>(version, 2) => {
            info.cast().put(sys::nvmlGpuFabricInfo_v2_t { version, clusterUuid, status, cliqueId, state, healthMask });
        }
        _ => return Err(VERSION_MISMATCH),
    }
    Ok(())
});

gpu_function!(nvmlDeviceGetGpuFabricInfo(gpu, info: Out<sys::nvmlGpuFabricInfo_t>) {
    fabric(gpu.value("fabric")).map(|fabric| info.put(fabric))
});

gpu_function!(nvmlDeviceGetGridLicensableFeatures_v4(gpu, features: Out<sys::nvmlGridLicensableFeatures_t>) {
    let mut answer = features.get(0).ok_or(NOT_SUPPORTED)?;
    answer.isGridLicenseSupported = 1;
    answer.licensableFeaturesCount = 1;
    answer.gridLicensableFeatures[0].featureEnabled = 1;
    answer.gridLicensableFeatures[0].featureState = gpu.number("licensed")? as u32;
    features.put(answer);
    Ok(())
});

gpu_function!(nvmlDeviceGetSramEccErrorStatus(gpu, status: Out<sys::nvmlEccSramErrorStatus_v1_t>) {
    let asked = status.get(0).filter(|asked| is_version::<sys::nvmlEccSramErrorStatus_v1_t>(asked.version, 1));
    let bThresholdExceeded = gpu.number("sram_threshold_exceeded")? as u32;
    status.put(sys::nvmlEccSramErrorStatus_v1_t { bThresholdExceeded, ..asked.ok_or(VERSION_MISMATCH)? });
    Ok(())
});

gpu_function!(nvmlDeviceGetRowRemapperHistogram(gpu, banks: Out<sys::nvmlRowRemapperHistogramValues_t>) {
    let none = gpu.number("exhausted_banks")? as u32;
    banks.put(sys::nvmlRowRemapperHistogramValues_t { max: 2560, high: 0, partial: 0, low: 0, none });
    Ok(())
});

gpu_function!(nvmlDeviceGetRepairStatus(gpu, status: Out<sys::nvmlRepairStatus_v1_t>) {
    let version = status.get(0).map(|asked| asked.version);
    status.put(sys::nvmlRepairStatus_v1_t {
        version: version.filter(|&asked| is_version::<sys::nvmlRepairStatus_v1_t>(asked, 1)).ok_or(VERSION_MISMATCH)?,
        bChannelRepairPending: gpu.number("repair_pending/0")? as u32,
        bTpcRepairPending: gpu.number("repair_pending/1")? as u32,
    });
    Ok(())
});

fn is_version<T>(asked: u32, number: u32) -> bool {
    asked == size_of::<T>() as u32 | number << 24
}

fn fabric(fabric: &Value) -> Result<sys::nvmlGpuFabricInfo_t, u32> {
    let cluster = scenario::bytes(&fabric["cluster"]).and_then(|bytes| bytes.try_into().ok());
    Ok(sys::nvmlGpuFabricInfo_t {
        clusterUuid: cluster.ok_or(NOT_SUPPORTED)?,
        status: number(&fabric["status"]).unwrap_or(0) as u32,
        cliqueId: number(&fabric["clique"])? as u32,
        state: number(&fabric["state"])
            .map_or(sys::NVML_GPU_FABRIC_STATE_COMPLETED as u8, |state| state as u8),
    })
}

fn put_pci_info(bus_id: &Value, device_id: u64, info: &Out<sys::nvmlPciInfo_t>) -> Done {
    let bus_id = bus_id.as_str().ok_or(NOT_SUPPORTED)?;
    let mut parts = bus_id.split([':', '.']).map(|part| u32::from_str_radix(part, 16).unwrap_or(0));
    let [domain, bus, device] = array::from_fn(|_| parts.next().unwrap_or(0));
    let mut text = bus_id.bytes().take(31);
    info.put(sys::nvmlPciInfo_t {
        busIdLegacy: [0; 16],
        domain,
        bus,
        device,
        pciDeviceId: device_id as u32,
        pciSubSystemId: 0,
        busId: array::from_fn(|_| text.next().unwrap_or(0) as _),
    });
    Ok(())
}
