//! What is normal among nodes of one product and GPU model, and among the GPUs of one board.

mod loads;
mod ports;
mod votes;

use std::collections::{BTreeSet, HashMap};

use gpuinv_model::topology::links_up;
use gpuinv_proto::v1::GpuState;
pub(super) use loads::{Loaded, Population};
use ports::PeerPorts;
pub(super) use votes::Votes;
use votes::{MIN_NODES, MIN_ROLLOUT_PERCENT};

use crate::state::{Fleet, record::Slot, view::NodeView};

/// Minimum number of a board's other GPUs that set a norm.
pub(super) const MIN_SIBLINGS: usize = 2;

/// The node's product and the GPU's PCI id. The id is used because the model's name depends on whether
/// a driver answers.
type GroupKey<'a> = (Option<&'a str>, Option<&'a str>);

pub(crate) struct Peers<'a>(HashMap<GroupKey<'a>, Group<'a>>);

#[derive(Default)]
pub(super) struct Group<'a> {
    pub gpu_counts: Votes<usize>,
    pub drivers: Votes<&'a str, MIN_ROLLOUT_PERCENT>,
    pub vbioses: Votes<&'a str, MIN_ROLLOUT_PERCENT>,
    pub has_driver: Votes<bool>,
    nodes: usize,
    loads: Population,
    ports: PeerPorts<'a>,
    /// Slots are wired differently, so each is compared with the same slot in nodes of as many GPUs.
    by_slot: HashMap<(usize, usize), SlotVotes>,
}

#[derive(Default)]
pub(super) struct SlotVotes {
    pub widths: Votes<i64>,
    pub generations: Votes<i64>,
    pub links: Votes<u32>,
    pub power_limits: Votes<u32>,
    pub ecc_modes: Votes<bool>,
}

/// Whom a GPU is compared with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Among {
    /// The node's other GPUs of its model.
    Board,
    Peers,
}

impl Among {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Board => "board",
            Self::Peers => "peers",
        }
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Board => "its board's other GPUs",
            Self::Peers => "its peers",
        }
    }
}

/// The better value that was expected, and words for its source: the device's own past, or its peers.
pub(super) fn shortfall<T: Copy + PartialOrd>(
    value: T,
    own_best: T,
    norm: Option<T>,
) -> Option<(T, &'static str)> {
    [(Some(own_best), "it has had"), (norm, "its peers have")]
        .into_iter()
        .find_map(|(better, whose)| Some((better.filter(|&better| value < better)?, whose)))
}

fn model(slot: &Slot) -> Option<&str> {
    slot.facts.pci_id.as_deref().or(slot.facts.model.as_deref())
}

/// The node's GPUs of the same model as this one.
pub(super) fn alike<'a>(
    node: NodeView<'a>,
    slot: &'a Slot,
) -> impl Iterator<Item = &'a Slot> + Clone {
    node.slots().filter(move |other| model(other) == model(slot))
}

/// The node's other GPUs of the same model.
pub(super) fn siblings<'a>(
    node: NodeView<'a>,
    slot: &'a Slot,
) -> impl Iterator<Item = &'a Slot> + Clone {
    alike(node, slot).filter(move |other| other.card != slot.card)
}

/// Only while the GPU answers, as for [`ecc_mode`].
pub(super) fn power_limit(slot: &Slot) -> Option<u32> {
    slot.facts.power_limits?.enforced_mw.filter(|_| slot.facts.state() == GpuState::Ok)
}

pub(super) fn ecc_mode(slot: &Slot) -> Option<bool> {
    slot.facts.memory_repair?.ecc_enabled.filter(|_| slot.facts.state() == GpuState::Ok)
}

/// One GPU of each model that the node has.
pub(super) fn first_of_each_model(node: NodeView<'_>) -> impl Iterator<Item = &Slot> {
    node.slots().filter(move |&slot| {
        alike(node, slot).next().is_some_and(|first| std::ptr::eq(first, slot))
    })
}

/// How many links are up. `None` if that is unknown, or if MIG is on, which turns NVLink off.
pub(super) fn counted_links(slot: &Slot) -> Option<u32> {
    let facts = &slot.facts;
    let links_are_known = facts.state() == GpuState::Ok
        && (facts.index.is_some() || !facts.links.is_empty() || slot.max_links > 0);
    (links_are_known && facts.mig_enabled != Some(true)).then(|| links_up(facts))
}

impl<'a> Peers<'a> {
    pub(crate) fn count(fleet: &'a Fleet, now_ms: i64) -> Self {
        let mut groups = HashMap::<_, Group>::new();
        for node in fleet.views(now_ms) {
            for first in first_of_each_model(node) {
                groups
                    .entry((node.state.facts.product.as_deref(), model(first)))
                    .or_default()
                    .add(node, first);
            }
        }
        Self(groups)
    }

    pub(super) fn group(&self, node: NodeView<'a>, slot: &'a Slot) -> Option<&Group<'a>> {
        self.0.get(&(node.state.facts.product.as_deref(), model(slot)))
    }

    /// What the peers, or else the board's other GPUs, have in place of this GPU's value.
    pub(super) fn usual_if_outlier<T: Copy + PartialEq>(
        &self,
        node: NodeView<'a>,
        slot: &'a Slot,
        read: fn(&Slot) -> Option<T>,
        votes: fn(&SlotVotes) -> &Votes<T>,
    ) -> Option<(T, Among)> {
        let value = read(slot)?;
        if let Some(votes) = self.same_slot(node, slot).map(votes) {
            if votes.is_usual(value) {
                return None;
            }
            if let Some(usual) = votes.majority(MIN_NODES) {
                return Some((usual, Among::Peers));
            }
        }
        let mut board = Votes::<T>::default();
        siblings(node, slot).for_each(|other| board.add(read(other)));
        board
            .majority(MIN_SIBLINGS)
            .filter(|&usual| usual != value)
            .map(|usual| (usual, Among::Board))
    }

    /// The averages of the peers' GPUs.
    pub(super) fn loads(&self, node: NodeView<'a>, slot: &'a Slot) -> Option<&Population> {
        self.group(node, slot).filter(|group| group.nodes >= MIN_NODES).map(|group| &group.loads)
    }

    /// `None` for a node whose agent is too old to report ports.
    pub(super) fn ports(&self, node: NodeView<'a>) -> Option<&PeerPorts<'a>> {
        let group = self.group(node, node.slots().next()?)?;
        node.has_looked_for_ports().then_some(&group.ports)
    }

    pub(super) fn same_slot(&self, node: NodeView<'a>, slot: &'a Slot) -> Option<&SlotVotes> {
        let position = alike(node, slot).position(|other| std::ptr::eq(other, slot))?;
        self.group(node, slot)?.by_slot.get(&(alike(node, slot).count(), position))
    }
}

impl<'a> Group<'a> {
    fn add(&mut self, node: NodeView<'a>, first: &'a Slot) {
        let slots = alike(node, first);
        let count = slots.clone().count();
        // A node votes for each version that it has, since some boards come with two.
        let vbioses = BTreeSet::from_iter(slots.clone().map(|slot| slot.facts.vbios.as_deref()));
        self.nodes += 1;
        self.ports.add(node);
        self.gpu_counts.add(Some(count));
        self.drivers.add(driver(node, first));
        vbioses.into_iter().for_each(|vbios| self.vbioses.add(vbios));
        self.has_driver.add(Some(slots.clone().any(|slot| slot.facts.kernel_driver.is_some())));
        for (position, slot) in slots.enumerate() {
            let (votes, derived) =
                (self.by_slot.entry((count, position)).or_default(), node.derived(slot));
            votes.widths.add(derived.and_then(|derived| Some(derived.width.steady?.value)));
            // A link that has only been at Gen1 does not vote: its card may never have been under load.
            let best = derived.map(|derived| derived.generation.best);
            votes.generations.add(best.filter(|&best| best > 1));
            votes.links.add(counted_links(slot));
            votes.power_limits.add(power_limit(slot));
            votes.ecc_modes.add(ecc_mode(slot));
            self.loads.extend(Loaded::new(node, slot));
        }
    }
}

/// The driver version that the node runs for GPUs of this one's model.
pub(super) fn driver<'a>(node: NodeView<'a>, slot: &'a Slot) -> Option<&'a str> {
    let working = alike(node, slot).filter(|slot| slot.facts.state() == GpuState::Ok);
    working.into_iter().find_map(|slot| slot.facts.driver_version.as_deref())
}
