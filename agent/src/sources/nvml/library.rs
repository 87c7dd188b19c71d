//! Loads NVML, calls it, and describes its errors. Only probes call this.

use nvml_wrapper::{Nvml, error::NvmlError};

use crate::observations::Status;

/// Calls an NVML function on a GPU. It uses the binding's field, because the binding's method
/// panics on a missing symbol.
macro_rules! call {
    ($function:ident($gpu:ident $(, $argument:expr)*)) => {
        nvml_wrapper::error::nvml_sym($gpu.nvml().lib().$function.as_ref()).and_then(|function| {
            // SAFETY: the handle is valid while `Device` lives. Every pointer points to a local
            // with the type, version and size that the function is told.
            let status = unsafe { function($gpu.handle() $(, $argument)*) };
            nvml_wrapper::error::nvml_try(status)
        })
    };
}
pub(crate) use call;

/// Loads NVML. It stays loaded until the process exits, which closes its device files.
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

pub(super) fn is_missing_function(error: &NvmlError) -> bool {
    matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
}

/// Whether the error means that something is broken, and not that this GPU, driver or user has no
/// such value.
pub(super) fn is_malfunction(error: &NvmlError) -> bool {
    !matches!(error, NvmlError::NotSupported | NvmlError::NoPermission)
        && !is_missing_function(error)
}
