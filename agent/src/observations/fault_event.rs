//! One occurrence of a fault, before deduplication.

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::FaultKind;

/// Where an event came from. Several origins report the same fault, so a burst's count is the
/// highest count of any origin, and not their sum. `faults.json` stores the counts in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultOrigin {
    Log,
    /// A second wording in the log, which may come with the first or alone.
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
    /// The record's sequence number in the kernel log.
    pub sequence: Option<u64>,
}
