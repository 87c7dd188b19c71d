//! What the controller needs of gpuinv's state.

use std::collections::BTreeMap;

use gpuinv_proto::v1::Finding;

/// Nodes by their names in gpuinv.
pub(crate) type Fleet = BTreeMap<String, FleetNode>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FleetNode {
    pub stale: bool,
    pub paused: bool,
    /// Its agent gets no answer from NVML or sysfs. So it can find a GPU bad, but none good.
    pub is_blind: bool,
    pub gpus: Vec<Gpu>,
    /// Those that count towards its health, worst first.
    pub findings: Vec<Finding>,
}

impl FleetNode {
    /// Whether an agent is watching its GPUs now.
    pub(crate) fn is_observed(&self) -> bool {
        !self.stale && !self.paused && !self.gpus.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gpu {
    /// Its PCI address, else its UUID, else its card's id.
    pub name: String,
    pub uuid: Option<String>,
    pub withheld: Option<Cause>,
}

impl Gpu {
    /// Whether `id` is its UUID or its PCI address.
    pub(crate) fn has_id(&self, id: &str) -> bool {
        [&self.name].into_iter().chain(&self.uuid).any(|own| own.eq_ignore_ascii_case(id))
    }
}

/// Why a GPU should get no new pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Unhealthy,
    Cordoned,
}

impl Cause {
    pub(crate) fn taint_key(self) -> &'static str {
        match self {
            Self::Unhealthy => "gpuinv/unhealthy",
            Self::Cordoned => "gpuinv/cordoned",
        }
    }

    pub(crate) fn from_taint_key(key: &str) -> Option<Self> {
        [Self::Unhealthy, Self::Cordoned].into_iter().find(|cause| cause.taint_key() == key)
    }
}
