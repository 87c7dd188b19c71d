//! Loading NVML, calling it, and putting its errors into words. Only child processes call this.

use nvml_wrapper::{Nvml, error::NvmlError};

use crate::observations::Status;

/// Calls a function of the library on a GPU. Going through the binding's field, and not its method, turns
/// a missing symbol into an error where the method would panic.
macro_rules! call {
    ($function:ident($gpu:ident $(, $argument:expr)*)) => {
        nvml_wrapper::error::nvml_sym($gpu.nvml().lib().$function.as_ref()).and_then(|function| {
            // SAFETY: the handle is live while `Device` is, and every pointer is to a local that has
            // the type, or the version of it, and the room that the function is told of.
            let status = unsafe { function($gpu.handle() $(, $argument)*) };
            nvml_wrapper::error::nvml_try(status)
        })
    };
}
pub(crate) use call;

/// The library stays loaded until the process ends, which closes its device files.
pub(crate) fn load() -> Result<&'static Nvml, (Status, String)> {
    Nvml::init().map(|nvml| &*Box::leak(Box::new(nvml))).map_err(|error| {
        let absent = matches!(error, NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded);
        (if absent { Status::Absent } else { Status::Failed }, describe(&error))
    })
}

pub(crate) fn describe(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(cause) => cause.to_string(),
        NvmlError::LibRmVersionMismatch => {
            "driver/library version mismatch; reload the NVIDIA kernel module or reboot".to_owned()
        }
        NvmlError::GpuLost => "the GPU has fallen off the bus or cannot be reached".to_owned(),
        NvmlError::UnexpectedVariant(code) => format!("NVML gave the unknown code {code}"),
        other => other.to_string(),
    }
}

/// Whether the error concerns the whole GPU and not just one of its values.
pub(super) fn means_lost(error: &NvmlError) -> bool {
    const GPU_NOT_FOUND: u32 = 28;
    matches!(
        error,
        NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::UnexpectedVariant(GPU_NOT_FOUND)
    )
}
