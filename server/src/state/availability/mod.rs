//! Whether a GPU is healthy and available. This reads the ledger, and whether the node is heard.

#[cfg(test)]
mod tests;

use gpuinv_model::Obstacles;
use gpuinv_proto::v1::{Cordon, Finding, GpuState, Health, Muting, Obstacle};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Ledger,
    ledger::NodeState,
    record::{FindingRecord, Slot},
    view::NodeView,
};

impl FindingRecord {
    /// It is open, and nobody has resolved it.
    pub(crate) fn counts(&self) -> bool {
        !self.closed && self.finding.muting() == Muting::Unspecified
    }

    pub(crate) fn affects(&self, slot: &Slot) -> bool {
        self.affects_gpus || self.finding.card_id == Some(slot.card)
    }
}

/// What a node's own records say of one of its GPUs, and what placing asks of every free one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Availability {
    card: u64,
    pub health: Health,
    obstacles: Obstacles,
    pub memory_bytes: Option<u64>,
    pub make: Make,
}

/// Hashes that are equal for GPUs of one vendor, and of one model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Make {
    pub vendor: u64,
    pub model: u64,
}

fn standing_in_the_way<const N: usize>(obstacles: [(Obstacle, bool); N]) -> Obstacles {
    obstacles.into_iter().filter_map(|(obstacle, stands)| stands.then_some(obstacle)).collect()
}

impl NodeState {
    pub(crate) fn compute_availability(&self, slot: &Slot) -> Availability {
        let health = self.worst(|record| record.affects(slot));
        let obstacles = standing_in_the_way([
            (Obstacle::Stale, self.stale),
            (Obstacle::NotOk, slot.facts.state() != GpuState::Ok),
            (Obstacle::Unhealthy, health == Health::Critical),
            (Obstacle::Cordoned, self.cordon.is_some()),
            (Obstacle::Split, slot.facts.mig_enabled == Some(true)),
            (Obstacle::Busy, self.busy.iter().any(|place| place.slot == slot.facts.slot)),
            (Obstacle::Paused, self.facts.paused),
        ]);
        let vendor = xxh3_64(slot.facts.vendor().as_bytes());
        let model = xxh3_64_with_seed(slot.facts.model().as_bytes(), vendor);
        Availability {
            card: slot.card,
            health,
            obstacles,
            memory_bytes: slot.facts.memory_bytes,
            make: Make { vendor, model },
        }
    }

    pub(crate) fn availability(&self, slot: &Slot) -> Availability {
        let mut known = self.slots.iter().zip(&self.availabilities);
        let found = known.find(|(other, _)| std::ptr::eq(&***other, slot));
        found.map_or_else(|| self.compute_availability(slot), |(_, standing)| *standing)
    }

    fn worst(&self, concerns: impl Fn(&FindingRecord) -> bool) -> Health {
        let findings = self.findings.iter().filter(|record| record.counts() && concerns(record));
        findings.map(|record| record.finding.severity()).max().unwrap_or(Health::Ok)
    }
}

impl Availability {
    /// The one rule for `available`, which is to have none of these: the node's, and the card's own.
    pub(crate) fn all_obstacles(self, ledger: &Ledger) -> Obstacles {
        self.obstacles.and(standing_in_the_way([
            (Obstacle::Cordoned, ledger.card_cordon(self.card).is_some()),
            (Obstacle::Leased, !ledger.leases_on(self.card).is_empty()),
            (Obstacle::Retired, ledger.is_retired(self.card)),
        ]))
    }
}

impl Ledger {
    pub(crate) fn gpus_available(&self, node: &NodeState) -> usize {
        node.availabilities
            .iter()
            .filter(|standing| standing.all_obstacles(self).is_empty())
            .count()
    }
}

impl<'a> NodeView<'a> {
    pub(crate) fn obstacles(&self, slot: &Slot) -> Obstacles {
        self.obstacles_of(self.state.availability(slot))
    }

    /// A node that is overdue is stale at once, before the ledger says so.
    pub(crate) fn obstacles_of(&self, standing: Availability) -> Obstacles {
        standing
            .all_obstacles(self.ledger())
            .and(standing_in_the_way([(Obstacle::Stale, self.stale)]))
    }

    pub(crate) fn health(&self) -> Health {
        self.at_least_warning_if_stale(self.state.worst(|_| true))
    }

    pub(crate) fn gpu_health(&self, slot: &Slot) -> Health {
        self.at_least_warning_if_stale(self.state.availability(slot).health)
    }

    /// Stale is no evidence of health, whether or not it is a finding yet.
    fn at_least_warning_if_stale(&self, health: Health) -> Health {
        if self.stale { health.max(Health::Warning) } else { health }
    }

    /// The card's own, else the node's.
    pub(crate) fn cordon(&self, card: Option<u64>) -> Option<&'a Cordon> {
        card.and_then(|card| self.ledger().card_cordon(card)).or(self
            .state
            .cordon
            .as_ref()
            .map(|record| &record.cordon))
    }

    /// A finding as readers get it.
    pub(crate) fn finding(&self, record: &FindingRecord) -> Finding {
        let mut finding = record.finding.clone();
        if finding.muting() == Muting::Unspecified && self.cordon(finding.card_id).is_some() {
            finding.set_muting(Muting::Cordoned);
        }
        if record.gone_ms.is_some() {
            finding.evidence += "; it comes and goes, and is gone at present";
        }
        finding
    }
}
