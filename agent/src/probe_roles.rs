//! Everything that runs in a probe.

use crate::{
    probe::{self, Serve},
    sources::{nvml, opencl},
    tools::{features, opencl_probe},
};

const ROLES: &[(&str, Serve)] = &[
    (nvml::ROLE, nvml::serve),
    (opencl::ROLE, opencl::serve),
    (opencl_probe::ROLE, opencl_probe::serve),
    (features::ROLE, features::serve),
];

/// Becomes a probe and never returns, if that is why the process was started. Every program that runs
/// an agent calls this first.
pub fn serve_probe_if_asked() {
    probe::serve_if_asked(ROLES);
}
