//! The list of probe roles, for both the daemon's sources and the tools.

use crate::{
    daemon::tester,
    probe::{self, Serve},
    sources::{nvml, opencl},
    tools::{diag, features, opencl_probe},
};

const ROLES: &[(&str, Serve)] = &[
    (nvml::ROLE, nvml::serve),
    (opencl::ROLE, opencl::serve),
    (opencl_probe::ROLE, opencl_probe::serve),
    (diag::ROLE, diag::serve),
    (tester::ROLE, diag::command::serve_agent),
    (features::ROLE, features::serve),
];

/// If the process was started as a probe, serves its role and exits. Every program that runs an
/// agent must call this first.
pub fn serve_probe_if_asked() {
    probe::serve_if_asked(ROLES);
}
