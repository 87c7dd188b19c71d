//! The stand-in for `libnvidia-ml.so.1`, which answers from the scenario's `nvml` object.
//!
//! A GPU is a map from keys to values, so one line adds a function:
//!
//! ```text
//! getter!(nvmlDeviceGetClockInfo(kind) -> mhz: u32 = "clock_{kind}");
//! text_getter!(nvmlDeviceGetName = "name");
//! setter!(nvmlDeviceSetPowerManagementLimit(limit) -> "power_limit" = limit);
//! ```
#![allow(unsafe_code)]

/// Exports a function that concerns no one GPU. Its body gives a [`Done`].
macro_rules! system_function {
    ($name:ident($($argument:ident: $type:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::nvml::call(stringify!($name), || $body)
        }
    };
}

/// Exports a function whose first argument is a GPU's handle, which its body sees as a [`gpu::Gpu`].
macro_rules! gpu_function {
    ($name:ident($gpu:ident $(, $argument:ident: $type:ty)*) $body:block) => {
        system_function!($name(handle: usize $(, $argument: $type)*) {
            let $gpu = $crate::nvml::gpu::Gpu::enter_call(handle, stringify!($name))?;
            $body
        });
    };
}

/// Exports a function that answers numbers. Its arguments are `u32`s, which the keys may name.
macro_rules! getter {
    ($name:ident($($argument:ident),*) -> $($out:ident: $type:ty = $key:literal),+) => {
        gpu_function!($name(gpu $(, $argument: u32)* $(, $out: $crate::out::Out<$type>)+) {
            $($out.put(gpu.number(&format!($key))? as $type);)+
            Ok(())
        });
    };
}

macro_rules! text_getter {
    ($name:ident = $key:literal) => {
        gpu_function!($name(gpu, text: $crate::out::Out<u8>, room: u32) {
            $crate::nvml::put_text(gpu.value($key), &text, room)
        });
    };
}

/// Exports a function that writes to the scenario, where later calls and the test see it.
macro_rules! setter {
    ($name:ident($($argument:ident),*) -> $($key:literal = $value:expr),+) => {
        gpu_function!($name(gpu $(, $argument: u32)*) {
            $(gpu.set(&format!($key), $value)?;)+
            Ok(())
        });
    };
}

mod events;
mod facts;
mod gpm;
mod gpu;
mod processes;
mod samples;
mod settings;
mod system;

use nvml_wrapper_sys::bindings as sys;
use serde_json::Value;

use crate::{faults, out::Out, scenario};

const INVALID_ARGUMENT: u32 = sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT;
const NOT_SUPPORTED: u32 = sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
const NOT_FOUND: u32 = sys::nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
const INSUFFICIENT_SIZE: u32 = sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;

/// Success, or NVML's error code.
type Done = Result<(), u32>;

fn inject_fault(pointer: &str, function: &str) -> Done {
    faults::inject_fault(pointer, function).map_err(|code| code as u32)
}

fn call(function: &str, body: impl FnOnce() -> Done) -> u32 {
    inject_fault("/nvml", function).and_then(|()| body()).err().unwrap_or(0)
}

/// A number, or a flag as 0 or 1.
fn number(value: &Value) -> Result<u64, u32> {
    let signed = || value.as_i64().map(|number| number as u64);
    value.as_u64().or_else(signed).or(value.as_bool().map(u64::from)).ok_or(NOT_SUPPORTED)
}

fn put_text(value: &Value, out: &Out<u8>, room: u32) -> Done {
    let mut text = scenario::bytes(value).ok_or(NOT_SUPPORTED)?;
    text.push(0);
    if text.len() > room as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    out.put_all(&text, room as usize);
    Ok(())
}
