//! What is normal among nodes of one product and GPU model.

use std::collections::{BTreeSet, HashMap};

use gpuinv_model::topology::links_up;
use gpuinv_proto::v1::GpuState;

use crate::state::{Fleet, record::Slot, view::NodeView};

/// Fewer nodes than this set no norm, and are no second kind either.
const QUORUM: usize = 5;
/// The share of nodes, in percent, from which a version is a rollout under way and no oddity.
const ROLLOUT: usize = 2;
/// The share from which other hardware is a second configuration.
const CONFIGURATION: usize = 10;

/// The PCI id stands for the model, because its name depends on whether a driver answers.
type Kind<'a> = (Option<&'a str>, Option<&'a str>);

pub(super) struct Peers<'a>(HashMap<Kind<'a>, Group<'a>>);

#[derive(Default)]
pub(super) struct Group<'a> {
    pub gpu_counts: Votes<usize, CONFIGURATION>,
    pub drivers: Votes<&'a str, ROLLOUT>,
    pub vbioses: Votes<&'a str, ROLLOUT>,
    pub has_driver: Votes<bool, CONFIGURATION>,
    /// Slots are wired differently, so each is compared with the same slot in nodes of as many GPUs.
    places: HashMap<(usize, usize), Place>,
}

#[derive(Default)]
pub(super) struct Place {
    pub widths: Votes<i64, CONFIGURATION>,
    pub generations: Votes<i64, CONFIGURATION>,
    pub links: Votes<u32, CONFIGURATION>,
}

/// How many nodes have each value.
pub(super) struct Votes<T, const SECOND_KIND: usize>(Vec<(T, usize)>);

impl<T, const SECOND_KIND: usize> Default for Votes<T, SECOND_KIND> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq, const SECOND_KIND: usize> Votes<T, SECOND_KIND> {
    fn add(&mut self, value: Option<T>) {
        let Some(value) = value else { return };
        match self.0.iter_mut().find(|(other, _)| *other == value) {
            Some((_, count)) => *count += 1,
            None => self.0.push((value, 1)),
        }
    }

    fn commonest(&self) -> Option<(T, usize)> {
        self.0.iter().copied().max_by_key(|&(_, count)| count)
    }

    /// The norm, if there is a clear one and `value` is an oddity beside it.
    pub(super) fn norm_against(&self, value: T) -> Option<T> {
        let (norm, majority) = self.commonest().filter(|(norm, _)| *norm != value)?;
        let total: usize = self.0.iter().map(|(_, count)| count).sum();
        let alike = self.0.iter().find(|(other, _)| *other == value).map_or(0, |&(_, count)| count);
        let second_kind = alike >= QUORUM && alike * 100 >= total * SECOND_KIND;
        (majority >= QUORUM && majority * 3 > total * 2 && !second_kind).then_some(norm)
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
pub(super) fn one_of_each(node: NodeView<'_>) -> impl Iterator<Item = &Slot> {
    node.slots().filter(move |&slot| {
        alike(node, slot).next().is_some_and(|first| std::ptr::eq(first, slot))
    })
}

/// Turning MIG on turns NVLink off.
pub(super) fn counted_links(slot: &Slot) -> Option<u32> {
    let facts = &slot.facts;
    let told = facts.state() == GpuState::Ok
        && (facts.index.is_some() || !facts.links.is_empty() || slot.most_links > 0);
    (told && facts.mig_enabled != Some(true)).then(|| links_up(facts))
}

impl<'a> Peers<'a> {
    pub(super) fn of(fleet: &'a Fleet, now_ms: i64) -> Self {
        let mut groups = HashMap::<_, Group>::new();
        for node in fleet.views(now_ms) {
            for first in one_of_each(node) {
                groups
                    .entry((node.state.facts.product.as_deref(), model(first)))
                    .or_default()
                    .count(node, first);
            }
        }
        Self(groups)
    }

    pub(super) fn group(&self, node: NodeView<'a>, slot: &'a Slot) -> Option<&Group<'a>> {
        self.0.get(&(node.state.facts.product.as_deref(), model(slot)))
    }

    pub(super) fn place(&self, node: NodeView<'a>, slot: &'a Slot) -> Option<&Place> {
        let position = alike(node, slot).position(|other| std::ptr::eq(other, slot))?;
        self.group(node, slot)?.places.get(&(alike(node, slot).count(), position))
    }
}

impl<'a> Group<'a> {
    fn count(&mut self, node: NodeView<'a>, first: &'a Slot) {
        let slots = alike(node, first);
        let count = slots.clone().count();
        // A node speaks for each version that it has, since some boards come with two.
        let vbioses = BTreeSet::from_iter(slots.clone().map(|slot| slot.facts.vbios.as_deref()));
        self.gpu_counts.add(Some(count));
        self.drivers.add(driver(node, first));
        vbioses.into_iter().for_each(|vbios| self.vbioses.add(vbios));
        self.has_driver.add(Some(slots.clone().any(|slot| slot.facts.kernel_driver.is_some())));
        for (position, slot) in slots.enumerate() {
            let (place, derived) =
                (self.places.entry((count, position)).or_default(), node.derived(slot));
            place.widths.add(derived.and_then(|derived| Some(derived.width.steady?.value)));
            // A card that was never loaded may never have left the first generation.
            let best = derived.map(|derived| derived.generation.best);
            place.generations.add(best.filter(|&best| best > 1));
            place.links.add(counted_links(slot));
        }
    }
}

/// The version that the node runs for GPUs of this one's model.
pub(super) fn driver<'a>(node: NodeView<'a>, slot: &'a Slot) -> Option<&'a str> {
    let working = alike(node, slot).filter(|slot| slot.facts.state() == GpuState::Ok);
    working.into_iter().find_map(|slot| slot.facts.driver_version.as_deref())
}
