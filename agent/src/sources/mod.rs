//! Everything that reads the machine. Each source gives raw observations and its own status.

pub(crate) mod cadence;
pub(crate) mod clients;
pub(crate) mod kmsg;
pub(crate) mod nvml;
pub(crate) mod opencl;
pub(crate) mod processes;
mod small_files;
pub(crate) mod sysfs;
