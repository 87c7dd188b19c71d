//! Whether a GPU is healthy and available. This reads the ledger alone, so every server says the same.

#[cfg(test)]
mod tests;

use gpuinv_model::Obstacles;
use gpuinv_proto::v1::{Cordon, Finding, GpuState, Health, Muting, Obstacle};

use super::{
    record::{FindingRecord, Slot},
    view::NodeView,
};

impl FindingRecord {
    /// It is open, and nobody has resolved it.
    pub(crate) fn counts(&self) -> bool {
        !self.closed && self.finding.muting() == Muting::Unspecified
    }

    pub(crate) fn bears_on(&self, slot: &Slot) -> bool {
        self.bears_on_gpus || self.finding.card == Some(slot.card)
    }
}

impl<'a> NodeView<'a> {
    /// The one rule for `available`, which is to have none of these.
    pub(crate) fn obstacles(&self, slot: &Slot) -> Obstacles {
        let (node, ledger) = (self.state, self.ledger());
        let obstacles = [
            (Obstacle::Stale, node.stale),
            (Obstacle::NotOk, slot.facts.state() != GpuState::Ok),
            (Obstacle::Unhealthy, self.gpu_health(slot) == Health::Critical),
            (Obstacle::Cordoned, self.cordon(Some(slot.card)).is_some()),
            (Obstacle::Leased, !ledger.leases_on(slot.card).is_empty()),
            (Obstacle::Split, slot.facts.mig_enabled == Some(true)),
            (Obstacle::Busy, node.busy.iter().any(|place| place.slot == slot.facts.slot)),
            (Obstacle::Paused, node.facts.paused),
            (Obstacle::Retired, ledger.card(slot.card).is_some_and(|card| card.retired)),
        ];
        obstacles.into_iter().filter_map(|(obstacle, stands)| stands.then_some(obstacle)).collect()
    }

    pub(crate) fn health(&self) -> Health {
        self.worst(|_| true)
    }

    pub(crate) fn gpu_health(&self, slot: &Slot) -> Health {
        self.worst(|record| record.bears_on(slot))
    }

    fn worst(&self, concerns: impl Fn(&FindingRecord) -> bool) -> Health {
        let findings =
            self.state.findings.iter().filter(|record| record.counts() && concerns(record));
        findings.map(|record| record.finding.severity()).max().unwrap_or(Health::Ok)
    }

    /// The card's own, else the node's.
    pub(crate) fn cordon(&self, card: Option<u64>) -> Option<&'a Cordon> {
        card.and_then(|card| self.ledger().card_cordon(card)).or(self.state.cordon.as_deref())
    }

    /// A finding as readers get it.
    pub(crate) fn finding(&self, record: &FindingRecord) -> Finding {
        let mut finding = record.finding.clone();
        if finding.muting() == Muting::Unspecified && self.cordon(finding.card).is_some() {
            finding.set_muting(Muting::Cordoned);
        }
        if record.gone_ms.is_some() {
            finding.evidence += "; it comes and goes, and is gone at present";
        }
        finding
    }
}
