//! The stand-in for `libOpenCL.so.1` and the drivers behind it, from the scenario's `opencl` object.
//!
//! It lists platforms and devices, and runs nothing.
#![allow(unsafe_code)]

mod loader;
mod properties;

use std::{
    env,
    sync::{Mutex, PoisonError},
};

use crate::{
    faults,
    out::Out,
    scenario::{self, items},
    traces,
};

const DEVICE_NOT_FOUND: i32 = -1;
const DEVICE_NOT_AVAILABLE: i32 = -2;
const INVALID_VALUE: i32 = -30;
const NO_PLATFORM: i32 = -1001;

/// While one of these is set, a platform shows its first device only.
const DEVICE_MASKS: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// The JSON pointer of each platform and device that was handed out. Its handle is its index plus 1.
static OBJECTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Success, or OpenCL's error code.
type Done = Result<(), i32>;

macro_rules! function {
    ($name:ident($($argument:ident: $type:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            let body = || -> Done { $body };
            body().err().unwrap_or(0)
        }
    };
}

function!(clGetPlatformIDs(room: u32, platforms: Out<usize>, count: Out<u32>) {
    let scenario = scenario::current();
    let libraries = loader::libraries();
    let mut handles = Vec::new();
    for library in &libraries {
        let driver = format!("/opencl/{library}");
        if platforms.is_null() {
            traces::note(&format!("opencl list {library}"));
        }
        let rival = scenario["opencl"][library]["crashes_beside"].as_str();
        if libraries.iter().any(|other| Some(other.as_str()) == rival) {
            faults::crash();
        }
        inject_fault(&driver, "clGetPlatformIDs")?;
        let listed = items(&scenario["opencl"][library]["platforms"]).len();
        handles.extend((0..listed).map(|at| handle(format!("{driver}/platforms/{at}"))));
    }
    put_handles(&handles, room, &platforms, &count).ok_or(NO_PLATFORM)
});

function!(clGetDeviceIDs(platform: usize, types: u64, room: u32, devices: Out<usize>, count: Out<u32>) {
    let platform = enter_call(platform, "clGetDeviceIDs")?;
    traces::open_device();
    let scenario = scenario::current();
    let masked = DEVICE_MASKS.iter().any(|mask| env::var_os(mask).is_some());
    let handles: Vec<_> = (items(&scenario::at(&scenario, &platform)["devices"]).iter().enumerate())
        .filter(|(_, device)| device["type"].as_u64().is_none_or(|bits| bits & types != 0))
        .take(if masked { 1 } else { usize::MAX })
        .map(|(at, _)| handle(format!("{platform}/devices/{at}")))
        .collect();
    put_handles(&handles, room, &devices, &count).ok_or(DEVICE_NOT_FOUND)
});

function!(clGetPlatformInfo(platform: usize, query: u32, room: usize, value: Out<u8>, size: Out<usize>) {
    put_property(&enter_call(platform, "clGetPlatformInfo")?, query, room, &value, &size)
});

function!(clGetDeviceInfo(device: usize, query: u32, room: usize, value: Out<u8>, size: Out<usize>) {
    put_property(&enter_call(device, "clGetDeviceInfo")?, query, room, &value, &size)
});

#[unsafe(no_mangle)]
unsafe extern "C" fn clCreateContext(
    _properties: usize,
    _count: u32,
    _devices: usize,
    _callback: usize,
    _callback_data: usize,
    error: Out<i32>,
) -> usize {
    traces::note("opencl context");
    error.put(DEVICE_NOT_AVAILABLE);
    0
}

fn inject_fault(pointer: &str, function: &str) -> Done {
    faults::inject_fault(pointer, function).map_err(|code| code as i32)
}

fn handle(pointer: String) -> usize {
    let mut objects = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !objects.contains(&pointer) {
        objects.push(pointer.clone());
    }
    objects.iter().take_while(|known| **known != pointer).count() + 1
}

/// Injects any faults of the handle's driver, platform and object, and returns the object's JSON
/// pointer.
fn enter_call(handle: usize, function: &str) -> Result<String, i32> {
    let objects = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let pointer = objects.get(handle.wrapping_sub(1)).ok_or(INVALID_VALUE)?;
    let parts: Vec<_> = pointer.split('/').collect();
    for length in (3..=parts.len()).step_by(2) {
        inject_fault(&parts[..length].join("/"), function)?;
    }
    Ok(pointer.clone())
}

/// Writes the handles and their count. Returns `None` if there are no handles.
fn put_handles(handles: &[usize], room: u32, list: &Out<usize>, count: &Out<u32>) -> Option<()> {
    count.put(handles.len() as u32);
    list.put_all(handles, room as usize);
    handles.first().map(drop)
}

fn put_property(object: &str, query: u32, room: usize, value: &Out<u8>, size: &Out<usize>) -> Done {
    let bytes = properties::answer(scenario::at(&scenario::current(), object), query);
    let bytes =
        bytes.filter(|bytes| value.is_null() || bytes.len() <= room).ok_or(INVALID_VALUE)?;
    size.put(bytes.len());
    value.put_all(&bytes, room);
    Ok(())
}
