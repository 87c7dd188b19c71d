//! Whether a GPU was fit for work, as a past ledger tells it.

use gpuinv_proto::v1::{GpuState, Health, Obstacle};

use crate::{
    policy::{Policy, XidClass},
    state::{
        ledger::FaultOwner,
        record::{FindingRecord, Slot},
        view::NodeView,
    },
};

/// Unlike the record of staleness, this rule's findings are kept for ever.
const STALE_RULE: &str = "node_stale";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    /// In use or not.
    Fit,
    Missing,
    Unhealthy,
    Cordoned,
    Unknown,
}

impl Condition {
    pub(super) const COUNT: usize = Self::Unknown as usize + 1;

    /// Where several hold, a fault goes first, and then a cordon.
    pub(super) fn read(node: NodeView, slot: &Slot, policy: &Policy) -> Self {
        let (obstacles, state) = (node.obstacles(slot), slot.facts.state());
        let has = |obstacle| obstacles.contains(obstacle);
        let is_broken = matches!(state, GpuState::Unresponsive | GpuState::NoDriver)
            || critical_since_ms(node, slot, policy).is_some()
            || has(Obstacle::Fabric);
        if is_being_serviced(node, slot) {
            Self::Cordoned
        } else if state == GpuState::Missing {
            Self::Missing
        } else if is_broken {
            Self::Unhealthy
        } else if has(Obstacle::Cordoned) || has(Obstacle::Prohibited) {
            Self::Cordoned
        } else if !is_watched(node, slot) {
            Self::Unknown
        } else {
            Self::Fit
        }
    }

    pub(super) fn is_faulty(self) -> bool {
        matches!(self, Self::Missing | Self::Unhealthy)
    }
}

/// Whether a fault of the card would have been seen.
pub(super) fn is_watched(node: NodeView, slot: &Slot) -> bool {
    let mut findings = node.state.findings.iter();
    let is_stale = findings.any(|it| it.finding.rule == STALE_RULE && it.gone_ms.is_none());
    !is_stale
        && !node.ledger().is_in_gap(node.name)
        && !node.state.facts.paused
        && !matches!(slot.facts.state(), GpuState::Missing | GpuState::Passthrough)
}

/// Whether the card or its driver went away under a cordon, which means that somebody works on it.
pub(super) fn is_being_serviced(node: NodeView, slot: &Slot) -> bool {
    matches!(slot.facts.state(), GpuState::Missing | GpuState::Unresponsive | GpuState::NoDriver)
        && node.cordon(Some(slot.card)).is_some_and(|cordon| cordon.since_ms < slot.changed_ms)
}

/// When the GPU's oldest critical finding began.
pub(super) fn critical_since_ms(node: NodeView, slot: &Slot, policy: &Policy) -> Option<i64> {
    let findings = node.state.findings.iter().filter(|it| it.counts() && it.affects(slot));
    let critical = findings.filter(|it| it.finding.severity() == Health::Critical);
    critical.filter(|it| has_cause(node, slot, it, policy)).map(|it| it.finding.since_ms).min()
}

/// A finding stays open until its node is fresh, which after a backlog is long after the card came back or the
/// node rebooted.
fn has_cause(node: NodeView, slot: &Slot, record: &FindingRecord, policy: &Policy) -> bool {
    match record.finding.rule.as_str() {
        "gpu_missing" | "gpu_unresponsive" | "gpu_no_driver" => slot.facts.state() != GpuState::Ok,
        "xid" | "driver_fault" => {
            let mut faults = node.ledger().faults(&FaultOwner::Card(slot.card)).iter();
            faults
                .any(|it| node.is_of_this_boot(it) && policy.class_of(&it.fault) >= XidClass::Reset)
        }
        _ => true,
    }
}
