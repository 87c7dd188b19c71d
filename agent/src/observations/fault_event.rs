//! One report of a fault, before those of a storm are counted together.

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::FaultKind;

/// Who saw a fault. Several see the same one, so a storm's count is the highest of theirs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultOrigin {
    Log,
    LogWithoutCode,
    Nvml,
}

#[derive(Clone, Debug)]
pub(crate) struct FaultEvent {
    pub kind: FaultKind,
    pub code: u32,
    pub pci: PciAddress,
    pub time_ms: i64,
    pub message: Option<String>,
    pub fatal: bool,
    pub origin: FaultOrigin,
    /// Its number in the kernel log.
    pub sequence: Option<u64>,
}
