//! The journal: a write-ahead log of ticks, and of other changes that are too frequent for the ledger.
//!
//! # Format
//!
//! Each commit that has such changes appends one [`JournalRow`], with a list of [`Step`]s for each
//! node. Applying a node's steps in order gives its [`NodeLive`]: its open block, how far its messages
//! are committed, and its derived state. [`Live`] holds those of all nodes; a clone of it is a
//! snapshot. When a node's block is sealed, the same commit stores the encoded `NodeLive` as the
//! node's checkpoint. At startup a server loads the checkpoints and replays the rows after them.
//! `server/stored/journal.proto` defines the messages.
//!
//! # Invariants
//!
//! - Rows have consecutive positions, and never change.
//! - The writer and replay both change a node only through [`NodeLive::apply`], which reads nothing
//!   but the node, the step and the row's position and time. So every server reaches the same state.
//! - Replay is idempotent: it skips a row for each node that already includes that position.
//! - A batch's ticks and its mark are in the same row, so a resent message is never applied twice.
//! - Rows before [`Live::oldest_needed_position`] are covered by checkpoints, and may be deleted.

use std::sync::Arc;

use gpuinv_model::{Latest, Readings};
use gpuinv_proto::v1::{GpuFacts, NetworkPort, NodeStatus};

pub(crate) use super::stored::{
    Gaps, JournalPosition, JournalRow, NameConflict, NodeLive, Renewal, Steps, StoredStep,
    stored_step::Step,
};
use super::{
    Deadline, Map,
    derived::{Derived, counters::Counters, slot_key},
    jobs::Splitter,
    moment::MAX_CLOCK_SPREAD,
    stored::PortCounters,
};
use crate::series::{Layout, OpenBlock, SlotCard};

/// An agent deletes a run's messages once they are committed, so it resends only from its last few
/// runs.
const MAX_RUNS: usize = 32;
/// Limits a node's derived state, which includes cards that have gone missing.
const MAX_DERIVED_GPUS: usize = 512;

/// The state of every node after the journal's rows up to `position`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Live {
    /// The position of the journal's last row.
    pub position: u64,
    nodes: Map<Arc<str>, Arc<NodeLive>>,
}

impl Live {
    pub(crate) fn node(&self, name: &str) -> Option<&NodeLive> {
        self.nodes.get(name).map(|node| &**node)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, &NodeLive)> {
        self.nodes.iter().map(|(name, node)| (&**name, &**node))
    }

    /// The first row that a replay needs. Checkpoints cover all earlier rows.
    pub(crate) fn oldest_needed_position(&self) -> u64 {
        let needed = self.nodes().filter_map(|(_, node)| Some(node.unsealed?.position));
        needed.min().unwrap_or(self.position + 1)
    }

    pub(crate) fn restore(&mut self, name: &str, checkpoint: NodeLive) {
        self.nodes.insert(name.into(), Arc::new(checkpoint));
    }

    /// Applies a row to each node whose checkpoint does not include it. `None` for a damaged row.
    pub(crate) fn replay(&mut self, position: u64, row: JournalRow) -> Option<()> {
        let at = JournalPosition { position, time_ms: row.time_ms };
        for (name, steps) in &row.nodes {
            if self.node(name).is_none_or(|node| node.position < position) {
                let node = self.node_mut(name);
                steps.steps.iter().try_for_each(|stored| node.apply(at, stored.step.as_ref()?))?;
            }
        }
        Some(())
    }

    pub(super) fn node_mut(&mut self, name: &str) -> &mut NodeLive {
        // `entry` would copy the name for each step.
        let name = self.nodes.get_key_value(name).map_or_else(|| name.into(), |(it, _)| it.clone());
        Arc::make_mut(self.nodes.entry(name).or_default())
    }
}

impl NodeLive {
    /// The sequence number up to which a run's messages are committed.
    pub(crate) fn committed(&self, run: u64) -> u64 {
        self.marks.iter().find(|mark| mark.run == run).map_or(0, |mark| mark.sequence)
    }

    pub(crate) fn renewal(&self, lease: &str) -> Option<Deadline> {
        let clock_lead_ms = self.renewal_leads.get(lease).copied().unwrap_or(0);
        Some(Deadline { expires_ms: *self.renewals.get(lease)?, clock_lead_ms })
    }

    /// Applies one step. `None` for a tick that does not fit the layout.
    pub(super) fn apply(&mut self, at: JournalPosition, step: &Step) -> Option<()> {
        self.position = at.position;
        self.unsealed.get_or_insert(at);
        match step {
            Step::Tick(row) => {
                self.open.append(row)?;
                self.stored_ms = at.time_ms;
                self.note_tick();
            }
            Step::Mark(mark) => {
                self.marks.retain(|other| other.run != mark.run);
                self.marks.push(*mark);
                self.heard_ms = at.time_ms;
                self.marks.drain(..self.marks.len().saturating_sub(MAX_RUNS));
            }
            Step::Status(status) => self.status = Some(NodeStatus::clone(status).into()),
            Step::Inventory(hash) => self.inventory_hash = Some(*hash),
            Step::Layout(layout) => {
                self.open = OpenBlock::new(layout.clone());
                self.rearrange_derived(&layout.gpus);
                self.rearrange_ports(layout);
            }
            Step::Lost(count) => self.lost_messages = self.lost_messages.saturating_add(*count),
            Step::Installation(installation) => self.installation = *installation,
            Step::NameConflict(rival) => self.name_conflict = Some(Box::new(rival.clone())),
            Step::Release(()) => *self = std::mem::take(self).into_released(),
            Step::Gaps(gaps) => self.apply_gaps(gaps),
            Step::Job(change) => self.apply_job(change),
            Step::ReturnedCard(card) => {
                let own = self.derived.iter_mut().filter(|derived| derived.card == *card);
                own.for_each(Derived::forget_last_tick);
            }
            Step::Sealed(count) => {
                self.open.clear_rows();
                self.derived.iter_mut().for_each(Derived::clear_usage);
                self.clear_jobs();
                self.sealed_blocks = *count;
                self.unsealed = None;
            }
            Step::Resync(()) => self.inventory_hash = None,
            Step::Renewal(renewal) => {
                let lease = &renewal.lease;
                if let Some(expires_ms) = renewal.expires_ms {
                    self.renewals.insert(lease.clone(), expires_ms);
                    self.renewal_leads.insert(lease.clone(), renewal.clock_lead_ms);
                } else {
                    self.renewals.remove(lease);
                    self.renewal_leads.remove(lease);
                }
            }
            Step::Instance(instance) => {
                self.former_instance = self.instance.replace(*instance);
                self.installation = 0;
                self.name_conflict = None;
                // A time in the future is from a wrong clock, and would lock the new agent out.
                self.taken_over_ms =
                    self.last_seen_ms.filter(|&seen_ms| seen_ms <= at.time_ms + MAX_CLOCK_SPREAD);
            }
        }
        Some(())
    }

    fn apply_gaps(&mut self, gaps: &Gaps) {
        self.missing.clone_from(&gaps.missing);
        if !gaps.marks.is_empty() {
            self.marks.clone_from(&gaps.marks);
        }
        self.recovered_messages = self.recovered_messages.saturating_add(gaps.recovered);
    }

    /// Whether the node holds only what [`Step::Release`] keeps.
    pub(crate) fn is_released(&self) -> bool {
        self.open.layout.metrics.is_empty() && self.derived.is_empty() && self.status.is_none()
    }

    fn into_released(self) -> Self {
        Self {
            position: self.position,
            // An agent's spool may still hold messages that were acknowledged.
            marks: self.marks,
            last_seen_ms: self.last_seen_ms,
            sealed_blocks: self.sealed_blocks,
            renewals: self.renewals,
            renewal_leads: self.renewal_leads,
            instance: self.instance,
            ..Self::default()
        }
    }

    fn note_tick(&mut self) {
        let time_ms = self.open.latest_time_ms();
        self.last_seen_ms = Some(time_ms);
        let (open, layout) = (&self.open, &self.open.layout);
        let mut splitter = Splitter::new(&mut self.jobs);
        let processes = self.status.iter().flat_map(|status| &status.processes);
        for (derived, gpu) in self.derived.iter_mut().zip(layout.devices().take(layout.gpus.len()))
        {
            let (readings, slot) = (open.latest(gpu).known().collect(), &gpu.device.slot);
            let read_instance = |id: u32| {
                let mut own = layout.devices().filter(|cells| cells.device.slot == *slot);
                let cells = own.find(|cells| cells.device.gpu_instance == Some(id));
                cells.map(|cells| open.latest(cells).known().collect()).unwrap_or_default()
            };
            let counted = derived.note(time_ms, &readings);
            let own = processes.clone().filter(|process| process.slot == *slot);
            splitter.split(derived.card, &counted, &readings, read_instance, own);
        }
        let ports = layout.devices().filter(|cells| cells.device.port.is_some());
        for (port, cells) in self.ports.iter_mut().zip(ports) {
            let gap_ms = time_ms.saturating_sub(std::mem::replace(&mut port.last_ms, time_ms));
            port.counters.note(time_ms, gap_ms, open.latest(cells).known());
        }
    }

    /// Arranges `derived` for a new layout. A card keeps its derived state until another card takes
    /// its slot.
    fn rearrange_derived(&mut self, gpus: &[SlotCard]) {
        let mut old = std::mem::take(&mut self.derived);
        for gpu in gpus {
            let new = Derived::new(gpu);
            let same = old
                .extract_if(.., |derived| derived.slot == new.slot)
                .find(|derived| derived.card == new.card);
            self.derived.push(same.unwrap_or(new));
        }
        self.derived.extend(old);
        self.derived.truncate(MAX_DERIVED_GPUS);
    }

    fn rearrange_ports(&mut self, layout: &Layout) {
        let keys = layout
            .devices()
            .filter_map(|cells| Some(port_key(&cells.device.slot, cells.device.port.as_ref()?)));
        let kept = |port| {
            let old = self.ports.iter().find(|old| old.port == port).cloned();
            old.unwrap_or(PortCounters { port, ..PortCounters::default() })
        };
        self.ports = keys.map(kept).collect();
    }

    pub(crate) fn port_counters(&self, port: &NetworkPort) -> Option<&Counters> {
        let key = port_key(&port.pci, &port.name());
        self.ports.iter().find(|port| port.port == key).map(|port| &port.counters)
    }

    pub(crate) fn derived(&self, slot: &str) -> Option<&Derived> {
        let key = slot_key(slot);
        self.derived.iter().find(|derived| derived.slot == key)
    }

    /// A slot's readings in the newest tick.
    pub(crate) fn latest(&self, slot: &str) -> Latest<'_> {
        self.latest_with_derived(slot_key(slot)).0
    }

    /// `slot` is its [`slot_key`].
    #[inline]
    pub(crate) fn latest_with_derived(&self, slot: u64) -> (Latest<'_>, Option<&Derived>) {
        let found = self.derived.iter().enumerate().find(|(_, derived)| derived.slot == slot);
        let Some((at, derived)) = found else { return Default::default() };
        let in_tick =
            |gpu| Latest::InTick { values: self.open.latest(gpu), energy: derived.recent_energy() };
        (self.open.layout.gpu(at).map(in_tick).unwrap_or_default(), Some(derived))
    }

    /// The readings of each of a slot's MIG GPU instances in the newest tick, with the instance's id.
    pub(crate) fn latest_of_mig(&self, gpu: &GpuFacts) -> Vec<(u32, Readings)> {
        if gpu.mig_enabled != Some(true) {
            return Vec::new();
        }
        let own = self.open.layout.devices().filter(|cells| cells.device.slot == gpu.slot);
        own.filter_map(|cells| {
            Some((cells.device.gpu_instance?, self.open.latest(cells).known().collect()))
        })
        .collect()
    }

    /// A port's readings in the newest tick.
    pub(crate) fn latest_of_port(&self, port: &NetworkPort) -> Readings {
        let name = Some(port.name());
        let mut devices = self.open.layout.devices();
        let port = devices.find(|cells| cells.device.slot == port.pci && cells.device.port == name);
        port.map(|cells| self.open.latest(cells).known().collect()).unwrap_or_default()
    }
}

/// By the card's address and the port's number, since the device's name can change.
fn port_key(pci: &str, name: &str) -> u64 {
    slot_key(&format!("{pci}/{}", name.rsplit('/').next().unwrap_or_default()))
}
