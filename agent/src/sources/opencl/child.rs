//! The child's side: lists one driver's platforms and devices. It creates no context.
//!
//! Every value is read as bytes and decoded here, because opencl3's typed getters trust the size that
//! the driver states, and panic or overrun when it is odd.

use std::{env, io};

use opencl3::{
    device::{self as cl, Device},
    error_codes::{ClError, DLOPEN_RUNTIME_LOAD_FAILED},
    platform::{Platform, get_platforms, platform as cl_platform},
};

use super::{
    Listing,
    properties::{self, Answers},
};
use crate::{
    observations::{OpenclDevice, OpenclPlatform, Outcome, Status},
    probe::{self, Progress},
};

const NO_PLATFORM: i32 = -1001;
const NVIDIA_PCI_DOMAIN: u32 = 0x400A;

pub(crate) fn serve() -> io::Result<()> {
    probe::serve(|(), progress| list(progress))
}

fn list(progress: &Progress) -> Listing {
    let platforms = match list_platforms() {
        Ok(platforms) => platforms,
        Err((status, reason)) => return Outcome::without_answer(status, reason),
    };
    let found: Vec<_> = platforms.iter().map(|each| platform(each, progress)).collect();
    let failure = found.iter().find_map(|platform| {
        Some(format!(
            "{}: {}",
            platform.name.as_deref().unwrap_or("a platform"),
            platform.error.as_ref()?
        ))
    });
    match failure {
        Some(reason) => Outcome { found, ..Outcome::without_answer(Status::Failed, reason) },
        None => Outcome::ok(found),
    }
}

/// Lists the platforms of this probe's driver. The error says why there are none.
pub(crate) fn list_platforms() -> Result<Vec<Platform>, (Status, String)> {
    let driver = env::var("OCL_ICD_FILENAMES").ok().filter(|name| !name.is_empty());
    match get_platforms() {
        Ok(platforms) if !platforms.is_empty() => Ok(platforms),
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
            Err((Status::Absent, "libOpenCL.so.1 is not installed".to_owned()))
        }
        Ok(_) | Err(ClError(NO_PLATFORM)) => Err((
            Status::Absent,
            driver.map_or("no OpenCL driver is registered".to_owned(), |driver| {
                format!("{driver} offers no platform")
            }),
        )),
        Err(error) => Err((
            Status::Failed,
            format!("{} answers {error}", driver.as_deref().unwrap_or("libOpenCL")),
        )),
    }
}

fn platform(platform: &Platform, progress: &Progress) -> OpenclPlatform {
    let devices = platform.get_devices(cl::CL_DEVICE_TYPE_ALL);
    let read = |&id| {
        progress.step();
        device(&Device::new(id))
    };
    OpenclPlatform {
        name: platform.get_data(cl_platform::CL_PLATFORM_NAME).ok().map(text),
        version: platform.get_data(cl_platform::CL_PLATFORM_VERSION).ok().map(text),
        error: devices.as_ref().err().map(|error| format!("listing devices gave {error}")),
        devices: devices.iter().flatten().map(read).collect(),
    }
}

fn device(device: &Device) -> OpenclDevice {
    let bytes = |query| device.get_data(query).ok();
    let text = |query| bytes(query).map(text);
    let u32 = |query| Some(u32::from_ne_bytes(bytes(query)?.try_into().ok()?));
    let u64 = |query| Some(u64::from_ne_bytes(bytes(query)?.try_into().ok()?));
    let khr_address = |bytes: Vec<u8>| match bytes.as_chunks() {
        (&[a, b, c, d], []) => Some([a, b, c, d].map(u32::from_ne_bytes)),
        _ => None,
    };
    OpenclDevice {
        name: text(cl::CL_DEVICE_NAME),
        board_name: text(cl::CL_DEVICE_BOARD_NAME_AMD),
        device_type: u64(cl::CL_DEVICE_TYPE),
        vendor_id: u32(cl::CL_DEVICE_VENDOR_ID),
        driver_version: text(cl::CL_DRIVER_VERSION),
        uuid: bytes(cl::CL_DEVICE_UUID_KHR).and_then(|bytes| bytes.try_into().ok()),
        khr_address: bytes(cl::CL_DEVICE_PCI_BUS_INFO_KHR).and_then(khr_address),
        nvidia_domain: u32(NVIDIA_PCI_DOMAIN),
        nvidia_bus: u32(cl::CL_DEVICE_PCI_BUS_ID_NV),
        nvidia_slot: u32(cl::CL_DEVICE_PCI_SLOT_ID_NV),
        amd_topology: bytes(cl::CL_DEVICE_TOPOLOGY_AMD).and_then(|bytes| bytes.try_into().ok()),
        memory_bytes: u64(cl::CL_DEVICE_GLOBAL_MEM_SIZE),
        shares_host_memory: u32(cl::CL_DEVICE_HOST_UNIFIED_MEMORY).map(|flag| flag != 0),
        compute_units: u32(cl::CL_DEVICE_MAX_COMPUTE_UNITS),
        compute_capability: u32(cl::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)
            .zip(u32(cl::CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)),
        warp_size: u32(cl::CL_DEVICE_WARP_SIZE_NV)
            .or_else(|| u32(cl::CL_DEVICE_WAVEFRONT_WIDTH_AMD)),
        registers: u32(cl::CL_DEVICE_REGISTERS_PER_BLOCK_NV),
        local_memory_bytes: u64(cl::CL_DEVICE_LOCAL_MEM_SIZE),
        work_group_size: u64(cl::CL_DEVICE_MAX_WORK_GROUP_SIZE),
        properties: Answers::read_device(device).shared(),
    }
}

fn text(bytes: Vec<u8>) -> String {
    properties::text(&bytes).trim_end().to_owned()
}
