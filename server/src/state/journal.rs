//! The journal, and what its rows add up to: each node's latest state and open block.
//!
//! These types are stored. Tags are for ever: add new ones, and reuse none.

use std::{collections::BTreeMap, sync::Arc};

use gpuinv_model::{Metric, Readings};
use gpuinv_proto::v1::{Gap, Mark, NodeStatus};
use prost::{Message, Oneof};

use super::{
    Deadline, Map,
    derived::{Derived, slot_key},
    view::MAX_CLOCK_SPREAD,
};
use crate::{
    ingest::{backfill::Gaps, name_conflicts::NameConflict},
    series::{Layout, OpenBlock, SlotCard, shared::Shared},
};

/// An agent deletes a run's messages once they are committed, so it resends only from its last few.
const REMEMBERED_RUNS: usize = 32;
const RELEASED_RUNS: usize = 4;
/// Of cards that have gone missing, so many are remembered.
const MAX_DERIVED_GPUS: usize = 512;

/// One commit.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct JournalRow {
    /// By the server's clock.
    #[prost(int64, tag = "1")]
    pub time_ms: i64,
    #[prost(btree_map = "string, message", tag = "2")]
    pub nodes: BTreeMap<String, Steps>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Steps {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<StoredStep>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StoredStep {
    #[prost(oneof = "Step", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15")]
    pub step: Option<Step>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Step {
    /// A row of the open block.
    #[prost(bytes = "vec", tag = "1")]
    Tick(Vec<u8>),
    /// The run's messages are committed up to here.
    #[prost(message, tag = "2")]
    Mark(Mark),
    #[prost(message, tag = "3")]
    Status(NodeStatus),
    /// The hash of the inventory now in force.
    #[prost(fixed64, tag = "4")]
    Inventory(u64),
    #[prost(message, tag = "5")]
    Layout(Layout),
    /// This many messages never came.
    #[prost(uint64, tag = "6")]
    Lost(u64),
    /// The open block was sealed, and the node's checkpoint written. This many blocks now exist.
    #[prost(uint64, tag = "7")]
    Sealed(u64),
    /// The ledger no longer says what the last inventory did, so the agent must send it again.
    #[prost(message, tag = "8")]
    Resync(()),
    #[prost(message, tag = "9")]
    Renewal(Renewal),
    /// This installation of the agent now speaks for the node.
    #[prost(fixed64, tag = "10")]
    Instance(u64),
    /// What stays the same across the boots of the agent that speaks for the node.
    #[prost(fixed64, tag = "11")]
    Installation(u64),
    #[prost(message, tag = "12")]
    NameConflict(NameConflict),
    /// The node has left the ledger. Only what its stored past and a return need is kept.
    #[prost(message, tag = "13")]
    Release(()),
    #[prost(message, tag = "15")]
    Gaps(Gaps),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Renewal {
    #[prost(string, tag = "1")]
    pub lease: String,
    /// Absent once the lease has ended.
    #[prost(int64, optional, tag = "2")]
    pub expires_ms: Option<i64>,
    /// As in a [`Deadline`].
    #[prost(sint64, tag = "3")]
    pub clock_lead_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Live {
    /// Of the journal's last row.
    pub position: u64,
    nodes: Map<Arc<str>, Arc<NodeLive>>,
}

/// As stored, this is the node's checkpoint.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodeLive {
    /// Of the last row that it includes.
    #[prost(uint64, tag = "1")]
    position: u64,
    /// The latest run last.
    #[prost(message, repeated, tag = "2")]
    pub marks: Vec<Mark>,
    #[prost(uint64, tag = "3")]
    pub lost_messages: u64,
    /// The newest stretches of lost messages, which a late batch can fill.
    #[prost(message, repeated, tag = "20")]
    pub missing: Vec<Gap>,
    /// Those of `lost_messages` that came late.
    #[prost(uint64, tag = "21")]
    pub recovered_messages: u64,
    #[prost(fixed64, optional, tag = "4")]
    pub inventory_hash: Option<u64>,
    #[prost(message, optional, tag = "5")]
    pub status: Option<Shared<NodeStatus>>,
    #[prost(int64, optional, tag = "6")]
    pub last_seen_ms: Option<i64>,
    #[prost(message, required, tag = "7")]
    pub open: OpenBlock,
    #[prost(uint64, tag = "8")]
    pub sealed_blocks: u64,
    /// The first row since the last seal.
    #[prost(message, optional, tag = "9")]
    pub unsealed: Option<JournalPosition>,
    /// For each GPU of the layout, and then for those that have gone missing.
    #[prost(message, repeated, tag = "10")]
    pub derived: Vec<Derived>,
    /// When its last message came, by the server's clock.
    #[prost(int64, tag = "11")]
    pub heard_ms: i64,
    /// The expiry of each renewed lease that begins on this node.
    #[prost(btree_map = "string, int64", tag = "12")]
    pub renewals: BTreeMap<String, i64>,
    #[prost(fixed64, optional, tag = "13")]
    pub instance: Option<u64>,
    /// The newest tick of the installation before this one.
    #[prost(int64, optional, tag = "14")]
    pub taken_over_ms: Option<i64>,
    /// The clock lead that goes with each of `renewals`.
    #[prost(btree_map = "string, sint64", tag = "15")]
    renewal_leads: BTreeMap<String, i64>,
    /// 0 if its agent has not said.
    #[prost(fixed64, tag = "16")]
    pub installation: u64,
    /// The one that `instance` took over from.
    #[prost(fixed64, optional, tag = "17")]
    pub former_instance: Option<u64>,
    #[prost(message, optional, boxed, tag = "18")]
    pub rival: Option<Box<NameConflict>>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct JournalPosition {
    #[prost(uint64, tag = "1")]
    pub position: u64,
    #[prost(int64, tag = "2")]
    pub time_ms: i64,
}

impl Live {
    pub(crate) fn node(&self, name: &str) -> Option<&NodeLive> {
        self.nodes.get(name).map(|node| &**node)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, &NodeLive)> {
        self.nodes.iter().map(|(name, node)| (&**name, &**node))
    }

    /// Checkpoints cover the rows before this one.
    pub(crate) fn oldest_needed_position(&self) -> u64 {
        let needed = self.nodes().filter_map(|(_, node)| Some(node.unsealed?.position));
        needed.min().unwrap_or(self.position + 1)
    }

    pub(crate) fn restore(&mut self, name: &str, checkpoint: NodeLive) {
        self.nodes.insert(name.into(), Arc::new(checkpoint));
    }

    /// Applies what the checkpoints do not already include. `None` for a damaged row.
    pub(crate) fn replay(&mut self, position: u64, row: JournalRow) -> Option<()> {
        let place = JournalPosition { position, time_ms: row.time_ms };
        for (name, steps) in &row.nodes {
            if self.node(name).is_none_or(|node| node.position < position) {
                let node = self.node_mut(name);
                steps
                    .steps
                    .iter()
                    .try_for_each(|stored| node.apply(place, stored.step.as_ref()?))?;
            }
        }
        Some(())
    }

    pub(crate) fn node_mut(&mut self, name: &str) -> &mut NodeLive {
        Arc::make_mut(self.nodes.entry(name.into()).or_default())
    }
}

impl NodeLive {
    pub(crate) fn committed(&self, run: u64) -> u64 {
        self.marks.iter().find(|mark| mark.run == run).map_or(0, |mark| mark.sequence)
    }

    pub(crate) fn renewal(&self, lease: &str) -> Option<Deadline> {
        let clock_lead_ms = self.renewal_leads.get(lease).copied().unwrap_or(0);
        Some(Deadline { expires_ms: *self.renewals.get(lease)?, clock_lead_ms })
    }

    pub(crate) fn apply(&mut self, place: JournalPosition, step: &Step) -> Option<()> {
        self.position = place.position;
        self.unsealed.get_or_insert(place);
        match step {
            Step::Tick(row) => {
                self.open.append(row)?;
                self.note_tick();
            }
            Step::Mark(mark) => {
                self.marks.retain(|other| other.run != mark.run);
                self.marks.push(*mark);
                self.heard_ms = place.time_ms;
                self.marks.drain(..self.marks.len().saturating_sub(REMEMBERED_RUNS));
            }
            Step::Status(status) => self.status = Some(status.clone().into()),
            Step::Inventory(hash) => self.inventory_hash = Some(*hash),
            Step::Layout(layout) => {
                self.open = OpenBlock::new(layout.clone());
                self.reseat(&layout.gpus);
            }
            Step::Lost(count) => self.lost_messages = self.lost_messages.saturating_add(*count),
            Step::Installation(installation) => self.installation = *installation,
            Step::NameConflict(rival) => self.rival = Some(Box::new(rival.clone())),
            Step::Release(()) => *self = std::mem::take(self).released(),
            Step::Gaps(gaps) => gaps.apply(self),
            Step::Sealed(count) => {
                self.open.start_anew();
                self.derived.iter_mut().for_each(Derived::forget_usage);
                (self.sealed_blocks, self.unsealed) = (*count, None);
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
                (self.installation, self.rival) = (0, None);
                // A time in the future is from a wrong clock, and would lock the newcomer out.
                self.taken_over_ms = self
                    .last_seen_ms
                    .filter(|&seen_ms| seen_ms <= place.time_ms + MAX_CLOCK_SPREAD);
            }
        }
        Some(())
    }

    /// Whether it holds no more than [`Step::Release`] leaves.
    pub(crate) fn is_released(&self) -> bool {
        self.open.layout.metrics.is_empty() && self.derived.is_empty() && self.status.is_none()
    }

    fn released(mut self) -> Self {
        // An agent's spool may still hold acknowledged messages of its last few runs.
        let marks = self.marks.split_off(self.marks.len().saturating_sub(RELEASED_RUNS));
        Self {
            position: self.position,
            marks,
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
        for (gpu, derived) in self.derived.iter_mut().enumerate().take(self.open.layout.gpus.len())
        {
            derived.note(time_ms, &self.open.layout.readings(gpu, |cell| self.open.latest(cell)));
        }
    }

    /// A card keeps its derived while it is in its slot, or missing from it.
    fn reseat(&mut self, seats: &[SlotCard]) {
        let mut old = std::mem::take(&mut self.derived);
        for seat in seats {
            let new = Derived::new(seat);
            let same = old
                .extract_if(.., |derived| derived.slot == new.slot)
                .find(|derived| derived.card == new.card);
            self.derived.push(same.unwrap_or(new));
        }
        self.derived.extend(old);
        self.derived.truncate(MAX_DERIVED_GPUS);
    }

    pub(crate) fn derived(&self, slot: &str) -> Option<&Derived> {
        self.derived.get(self.place(slot)?)
    }

    fn place(&self, slot: &str) -> Option<usize> {
        let key = slot_key(slot);
        self.derived.iter().position(|derived| derived.slot == key)
    }

    /// What the newest tick says of a slot.
    pub(crate) fn latest(&self, slot: &str) -> Readings {
        let Some(gpu) = self.place(slot).filter(|&gpu| gpu < self.open.layout.gpus.len()) else {
            return Readings::default();
        };
        let mut readings = self.open.layout.readings(gpu, |cell| self.open.latest(cell));
        readings[Metric::Energy] = self.derived.get(gpu).and_then(Derived::recent_energy);
        readings
    }
}
