//! What is normal among nodes of one product and GPU model.

use std::collections::{BTreeSet, HashMap};

use gpuinv_model::topology::links_up;
use gpuinv_proto::v1::GpuState;

use crate::state::{Fleet, record::Slot, view::NodeView};

/// Minimum number of nodes for a value to count as the majority, or as a second configuration.
const MIN_NODES: usize = 5;
/// A version that this share of the nodes has is a rollout in progress, not an outlier.
const MIN_ROLLOUT_PERCENT: usize = 2;
/// Hardware that this share of the nodes has is a second configuration, not an outlier.
const MIN_CONFIGURATION_PERCENT: usize = 10;

/// The node's product and the GPU's PCI id. The id is used because the model's name depends on whether
/// a driver answers.
type GroupKey<'a> = (Option<&'a str>, Option<&'a str>);

pub(super) struct Peers<'a>(HashMap<GroupKey<'a>, Group<'a>>);

#[derive(Default)]
pub(super) struct Group<'a> {
    pub gpu_counts: Votes<usize, MIN_CONFIGURATION_PERCENT>,
    pub drivers: Votes<&'a str, MIN_ROLLOUT_PERCENT>,
    pub vbioses: Votes<&'a str, MIN_ROLLOUT_PERCENT>,
    pub has_driver: Votes<bool, MIN_CONFIGURATION_PERCENT>,
    /// Slots are wired differently, so each is compared with the same slot in nodes of as many GPUs.
    by_slot: HashMap<(usize, usize), SlotVotes>,
}

#[derive(Default)]
pub(super) struct SlotVotes {
    pub widths: Votes<i64, MIN_CONFIGURATION_PERCENT>,
    pub generations: Votes<i64, MIN_CONFIGURATION_PERCENT>,
    pub links: Votes<u32, MIN_CONFIGURATION_PERCENT>,
}

/// How many nodes have each value. A value that `MIN_PERCENT` of them have is no outlier.
pub(super) struct Votes<T, const MIN_PERCENT: usize>(Vec<(T, usize)>);

impl<T, const MIN_PERCENT: usize> Default for Votes<T, MIN_PERCENT> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq, const MIN_PERCENT: usize> Votes<T, MIN_PERCENT> {
    fn add(&mut self, value: Option<T>) {
        let Some(value) = value else { return };
        match self.0.iter_mut().find(|(other, _)| *other == value) {
            Some((_, count)) => *count += 1,
            None => self.0.push((value, 1)),
        }
    }

    fn most_common(&self) -> Option<(T, usize)> {
        self.0.iter().copied().max_by_key(|&(_, count)| count)
    }

    /// The value that over two thirds of the nodes have, if `value` is an outlier compared with it.
    pub(super) fn majority_if_outlier(&self, value: T) -> Option<T> {
        let (norm, majority) = self.most_common().filter(|(norm, _)| *norm != value)?;
        let total: usize = self.0.iter().map(|(_, count)| count).sum();
        let alike = self.0.iter().find(|(other, _)| *other == value).map_or(0, |&(_, count)| count);
        let is_second_configuration = alike >= MIN_NODES && alike * 100 >= total * MIN_PERCENT;
        (majority >= MIN_NODES && majority * 3 > total * 2 && !is_second_configuration)
            .then_some(norm)
    }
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
    pub(super) fn count(fleet: &'a Fleet, now_ms: i64) -> Self {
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
        }
    }
}

/// The driver version that the node runs for GPUs of this one's model.
pub(super) fn driver<'a>(node: NodeView<'a>, slot: &'a Slot) -> Option<&'a str> {
    let working = alike(node, slot).filter(|slot| slot.facts.state() == GpuState::Ok);
    working.into_iter().find_map(|slot| slot.facts.driver_version.as_deref())
}
