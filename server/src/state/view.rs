//! A node as readers see it: what the ledger and the journal say, at a given time.

use gpuinv_model::{
    Metric, Obstacles,
    fields::{GpuRow, NodeRow, PortRow},
    names::merge_labels,
    time::SECOND,
};
use gpuinv_proto::v1::{
    self, Cordon, DiagOutcome, Finding, GpuState, Health, Muting, NetworkPort, Obstacle,
};

use super::{
    Fleet, Ledger, MAX_CLOCK_SPREAD,
    availability::{Availability, collect_obstacles},
    derived::Derived,
    journal::NodeLive,
    ledger::FaultOwner,
    node::NodeState,
    record::{CardDiag, FaultRecord, FindingRecord, PortHistory, Slot},
};

const MISSED_TICKS: i64 = 3;
const MIN_STALE_AFTER: i64 = 3 * SECOND;
const SLOW_RULE: &str = "diag_slow";

#[derive(Clone, Copy)]
pub(crate) struct NodeView<'a> {
    fleet: &'a Fleet,
    pub name: &'a str,
    pub state: &'a NodeState,
    pub live: Option<&'a NodeLive>,
    /// The node is stale in the ledger, or is overdue and soon will be.
    pub stale: bool,
}

impl Fleet {
    pub(crate) fn view<'a>(&'a self, name: &'a str, now_ms: i64) -> Option<NodeView<'a>> {
        Some(self.view_of(name, self.ledger.node(name)?, now_ms))
    }

    pub(crate) fn views(&self, now_ms: i64) -> impl Iterator<Item = NodeView<'_>> {
        self.ledger.nodes().map(move |(name, state)| self.view_of(name, state, now_ms))
    }

    /// A fleet without the journal: nothing in it depends on ticks or on the time.
    pub(crate) fn ledger_only(ledger: Ledger) -> Self {
        Self { ledger, ..Self::default() }
    }

    pub(crate) fn view_of<'a>(
        &'a self,
        name: &'a str,
        state: &'a NodeState,
        now_ms: i64,
    ) -> NodeView<'a> {
        let view =
            NodeView { fleet: self, name, state, live: self.live.node(name), stale: state.stale };
        NodeView { stale: state.stale || !state.joined || view.is_overdue(now_ms), ..view }
    }
}

impl<'a> NodeView<'a> {
    pub(crate) fn ledger(&self) -> &'a Ledger {
        &self.fleet.ledger
    }

    /// Drops the journal's part unless it is `needed`. Rows are faster to build without it.
    pub(crate) fn without_samples_unless(self, needed: bool) -> Self {
        Self { live: self.live.filter(|_| needed), ..self }
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = &'a Slot> + Clone + use<'a> {
        self.state.slots.iter().map(|slot| &**slot)
    }

    pub(crate) fn derived(&self, slot: &Slot) -> Option<&'a Derived> {
        self.live?.derived(&slot.facts.slot).filter(|derived| derived.card == slot.card)
    }

    /// Whether any server has recently received a message for this node, even one from a backlog.
    pub(crate) fn is_heard(&self, now_ms: i64) -> bool {
        self.live.is_some_and(|live| self.is_recent(live.heard_ms, now_ms))
    }

    /// A time far in the future is from a wrong clock, and proves nothing.
    fn is_recent(&self, time_ms: i64, now_ms: i64) -> bool {
        (-MAX_CLOCK_SPREAD..=self.stale_after_ms()).contains(&(now_ms - time_ms))
    }

    /// How long the node may go without a tick before it is stale.
    pub(crate) fn stale_after_ms(&self) -> i64 {
        (MISSED_TICKS * i64::from(self.state.facts.interval_ms)).max(MIN_STALE_AFTER)
    }

    pub(crate) fn last_seen_ms(&self) -> Option<i64> {
        self.live?.last_seen_ms
    }

    /// When the node became stale, or will become stale without another tick.
    pub(crate) fn stale_since_ms(&self) -> Option<i64> {
        Some(self.last_seen_ms()? + self.stale_after_ms())
    }

    /// Whether the GPU is there, and its driver does not answer or is not asked.
    pub(crate) fn is_silent(&self, slot: &Slot) -> bool {
        self.state.facts.paused || slot.facts.state() == GpuState::Unresponsive
    }

    /// A boot id outlasts a change of the node's name.
    pub(crate) fn is_of_this_boot(&self, fault: &FaultRecord) -> bool {
        fault.boot_id == self.state.facts.boot_id
            && (fault.boot_id.is_some() || fault.node == self.name)
    }

    /// Whether it has ports, or an agent that would have reported them.
    pub(crate) fn has_looked_for_ports(&self) -> bool {
        // Both came with the same version of the agent.
        let sign = Metric::FailingSensors.id();
        !self.state.facts.ports.is_empty()
            || self.live.is_some_and(|live| live.open.layout.metrics.contains(&sign))
    }

    pub(crate) fn is_overdue(&self, now_ms: i64) -> bool {
        self.live.is_some()
            && self.last_seen_ms().is_none_or(|seen_ms| !self.is_recent(seen_ms, now_ms))
    }

    pub(crate) fn row(&self) -> NodeRow<'a> {
        NodeRow {
            gpus: self.state.slots.iter().map(|slot| &slot.facts).collect(),
            status: self.live.and_then(|live| live.status.as_deref()),
            stale: self.stale,
            last_seen_ms: self.last_seen_ms(),
            lost_messages: self
                .live
                .map_or(0, |live| live.lost_messages.saturating_sub(live.recovered_messages)),
            labels: &self.state.labels,
            expected_gpus: self.state.expected_gpus(),
            health: self.health(),
            cordon: self.cordon(None),
            gpus_available: if self.stale {
                0
            } else {
                self.ledger().gpus_available(self.state) as u32
            },
            ..NodeRow::new(self.name, &self.state.facts)
        }
    }

    /// A stale node's GPUs have no latest values, so that old values are never shown as current.
    pub(crate) fn gpu_row(&self, slot: &'a Slot) -> GpuRow<'a> {
        let current = self.live.filter(|_| !self.stale);
        let (availability, diag) =
            (self.state.availability(slot), self.ledger().card_diag(slot.card));
        let (latest, derived) =
            current.map(|live| live.latest_with_derived(availability.slot_key)).unwrap_or_default();
        GpuRow {
            simulated: self.state.facts.simulated,
            card: Some(slot.card),
            stale: self.stale,
            last_seen_ms: self.last_seen_ms(),
            latest,
            mig_latest: current.map(|live| live.latest_of_mig(&slot.facts)).unwrap_or_default(),
            processes: current
                .and_then(|live| live.status.as_ref())
                .map_or(&[], |status| &status.processes),
            holders: current.map(|live| live.holders(slot.card)).unwrap_or_default(),
            health: self.at_least_warning_if_stale(availability.health),
            obstacles: self.obstacles_of(availability),
            cordon: self.cordon(Some(slot.card)),
            leases: self.ledger().leases_on(slot.card),
            idle_since_ms: derived
                .filter(|derived| derived.card == slot.card)
                .and_then(|derived| derived.idle_since_ms),
            card_labels: self.ledger().card_labels(slot.card),
            diag: diag.map_or(DiagOutcome::Unspecified, |diag| self.diag_outcome(diag)),
            last_diag_ms: diag.map(|diag| diag.last_ms),
            ..GpuRow::new(self.name, &slot.facts)
        }
    }

    pub(crate) fn port_row(&self, port: &'a NetworkPort, history: &PortHistory) -> PortRow<'a> {
        let (name, current) = (port.name(), self.live.filter(|_| !self.stale));
        let nearest = self.state.nearest_gpus(history.attachment.as_ref());
        let health = self.state.worst_health(|record| {
            record.finding.port() == name && record.finding.pci() == port.pci
        });
        PortRow {
            nearest_gpus: nearest.into_iter().map(|slot| &slot.facts).collect(),
            best_rate_mbps: history.best_rate_mbps,
            health: self.at_least_warning_if_stale(health),
            latest: current.map(|live| live.latest_of_port(port)).unwrap_or_default(),
            ..PortRow::new(self.name, port)
        }
    }

    pub(crate) fn message(&self) -> v1::Node {
        v1::Node {
            faults: self.faults(&FaultOwner::Node(self.name.to_owned())),
            ..self.row().to_message()
        }
    }

    pub(crate) fn gpu_message(&self, slot: &'a Slot) -> v1::Gpu {
        v1::Gpu {
            faults: self.faults(&FaultOwner::Card(slot.card)),
            labels: match self.ledger().card_labels(slot.card) {
                Some(own) => merge_labels(&self.state.labels, own),
                None => (*self.state.labels).clone(),
            },
            ..self.gpu_row(slot).to_message()
        }
    }

    fn faults(&self, owner: &FaultOwner) -> Vec<v1::Fault> {
        self.fleet.ledger.faults(owner).iter().map(|record| record.fault.clone()).collect()
    }
}

impl<'a> NodeView<'a> {
    pub(crate) fn obstacles(&self, slot: &Slot) -> Obstacles {
        self.obstacles_of(self.state.availability(slot))
    }

    /// A node that is overdue is stale at once, before the ledger says so.
    pub(crate) fn obstacles_of(&self, availability: Availability) -> Obstacles {
        availability
            .all_obstacles(self.ledger())
            .and(collect_obstacles([(Obstacle::Stale, self.stale)]))
    }

    pub(crate) fn health(&self) -> Health {
        self.at_least_warning_if_stale(self.state.worst_health(|_| true))
    }

    pub(crate) fn gpu_health(&self, slot: &Slot) -> Health {
        self.at_least_warning_if_stale(self.state.availability(slot).health)
    }

    /// A stale node may be unhealthy, even before its staleness is a finding.
    fn at_least_warning_if_stale(&self, health: Health) -> Health {
        if self.stale { health.max(Health::Warning) } else { health }
    }

    /// The card's cordon, or else its slot's, or else the node's.
    pub(crate) fn cordon(&self, card: Option<u64>) -> Option<&'a Cordon> {
        let of_node = self.state.cordon.as_ref().map(|record| &record.cordon);
        card.and_then(|card| self.gpu_cordon(card)).or(of_node)
    }

    /// The card's cordon, or else its slot's.
    pub(crate) fn gpu_cordon(&self, card: u64) -> Option<&'a Cordon> {
        let holds_card = |slot| self.state.slot(slot).is_some_and(|slot| slot.card == card);
        let of_slot = self.state.slot_cordons.iter().find(|record| holds_card(record.slot()));
        self.ledger().card_cordon(card).or(of_slot.map(|record| &record.cordon))
    }

    /// What a card's tests add up to. Resolving a finding does not change that.
    pub(crate) fn diag_outcome(&self, diag: &CardDiag) -> DiagOutcome {
        // Only the rule knows the speeds of other cards.
        let is_found_slow = self.state.findings.iter().any(|record| {
            record.identity() == (SLOW_RULE, Some(diag.card), "") && record.gone_ms.is_none()
        });
        if diag.failed.is_some() {
            DiagOutcome::Failed
        } else if diag.slow.is_some() || is_found_slow {
            DiagOutcome::Slow
        } else {
            DiagOutcome::Passed
        }
    }

    /// The finding, with the names of its card.
    pub(crate) fn identify(&self, finding: &Finding) -> Finding {
        let Some(card) = finding.card_id.and_then(|card| self.ledger().card(card)) else {
            return finding.clone();
        };
        let last_known = card.last_known.as_ref().map(|last_known| &last_known.facts);
        let facts = self.state.slot_of(card.id).map(|slot| &slot.facts).or(last_known);
        let model = facts.and_then(|facts| facts.model.clone());
        Finding { model, serial: card.serial.clone(), uuid: card.uuid.clone(), ..finding.clone() }
    }

    /// A finding as the API returns it.
    pub(crate) fn finding(&self, record: &FindingRecord) -> Finding {
        let mut finding = self.identify(&record.finding);
        if finding.muting() == Muting::Unspecified && self.cordon(finding.card_id).is_some() {
            finding.set_muting(Muting::Cordoned);
        }
        if record.gone_ms.is_some() {
            finding.evidence += "; it comes and goes, and is gone at present";
        }
        finding
    }
}
