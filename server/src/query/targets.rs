//! Finds the nodes, slots and cards that targets name.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use gpuinv_model::{
    GpuLocator, Target, hostlist,
    names::NodeNames,
    text::{did_you_mean, natural_order, truncate},
};
use gpuinv_proto::v1::GpuState;

use crate::{
    error::RequestError,
    state::{Fleet, Ledger, Live, record::Slot, view::NodeView},
};

/// What is selected in one node: all of it, or some slots and cards.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Part {
    pub whole: bool,
    pub slots: BTreeSet<String>,
    /// Cards that are or were in the node.
    pub cards: BTreeSet<u64>,
    /// Positions among the node's ports. Only a selection of ports has any.
    pub ports: BTreeSet<usize>,
}

impl Part {
    pub(crate) fn includes(&self, slot: &str, card: u64) -> bool {
        self.whole || self.names(slot, card)
    }

    /// Whether the slot or the card is selected by itself, and not only with its node.
    pub(crate) fn names(&self, slot: &str, card: u64) -> bool {
        self.slots.contains(slot) || self.cards.contains(&card)
    }

    pub(crate) fn slots_of<'a>(&self, node: NodeView<'a>) -> impl Iterator<Item = &'a Slot> {
        node.slots().filter(|slot| self.includes(&slot.facts.slot, slot.card))
    }
}

/// Resolves typed node names. It builds its index only when needed, since most names are exact.
pub(crate) struct LazyNames<'a> {
    ledger: &'a Ledger,
    /// If given, retired nodes are found too, so that their history can be read.
    live: Option<&'a Live>,
    present: OnceCell<NodeNames<'a>>,
    former: OnceCell<NodeNames<'a>>,
}

impl<'a> LazyNames<'a> {
    pub(crate) fn new(ledger: &'a Ledger, live: Option<&'a Live>) -> Self {
        Self { ledger, live, present: OnceCell::new(), former: OnceCell::new() }
    }

    fn is_exact(&self, typed: &str) -> bool {
        self.ledger.node(typed).is_some()
            || self.live.is_some_and(|live| live.node(typed).is_some())
    }

    /// The index of the present nodes, or that of the retired ones if `typed` matches no present node.
    fn index_for(&self, typed: &str) -> &NodeNames<'a> {
        let present = self.present.get_or_init(|| self.ledger.node_names());
        if !present.candidates(typed).is_empty() {
            return present;
        }
        self.former.get_or_init(|| {
            self.live.iter().flat_map(|live| live.nodes()).map(|(name, _)| name).collect()
        })
    }

    pub(super) fn candidates<'b>(&'b self, typed: &'b str) -> Vec<&'b str> {
        if self.is_exact(typed) { vec![typed] } else { self.index_for(typed).candidates(typed) }
    }

    /// The node that `typed` means. A former name resolves to the present one.
    pub(crate) fn resolve<'b>(&'b self, typed: &'b str) -> Result<Option<&'b str>, RequestError> {
        let name = match self.is_exact(typed) {
            true => Some(typed),
            false => self.index_for(typed).resolve(typed).map_err(RequestError::Invalid)?,
        };
        Ok(name.map(|name| self.ledger.present_name(name)))
    }
}

/// What the targets select in each node. An empty list selects the whole fleet.
pub(super) fn resolve_targets(
    fleet: &Fleet,
    targets: &[String],
) -> Result<Vec<(String, Part)>, RequestError> {
    if targets.is_empty() {
        let whole = Part { whole: true, ..Part::default() };
        return Ok(fleet
            .ledger
            .nodes()
            .map(|(name, _)| (name.to_owned(), whole.clone()))
            .collect());
    }
    let (mut parts, names) = (BTreeMap::new(), LazyNames::new(&fleet.ledger, Some(&fleet.live)));
    let mut hosts_left = hostlist::MAX_HOSTS;
    for text in targets.iter().flat_map(|text| split_target(&fleet.ledger, text)) {
        let shown = truncate(&text, 100);
        let malformed = |why: &str| RequestError::Invalid(format!("'{shown}' is no target: {why}"));
        let target: Target = text.parse().map_err(|why: String| malformed(&why))?;
        hosts_left = hosts_left
            .checked_sub(target.names.len())
            .ok_or_else(|| malformed("the targets name too many nodes"))?;
        if !add_target(&names, &text, &target, &mut parts)? {
            return Err(RequestError::NotFound(not_found(&names, shown, &target)));
        }
    }
    for (old, new) in fleet.ledger.renames() {
        if let Some(part) =
            parts.get(new).filter(|part| part.whole || !part.slots.is_empty()).cloned()
        {
            let former = parts.entry(old.to_owned()).or_default();
            former.whole = part.whole;
            former.slots = part.slots;
        }
    }
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by(|a, b| natural_order(&a.0, &b.0));
    Ok(parts)
}

/// `a,b[1-4]` is two targets, so that a misspelt one is not passed over.
fn split_target<'a>(ledger: &Ledger, text: &'a str) -> impl Iterator<Item = String> + use<'a> {
    let (hosts, place) = text.split_at(text.find('/').unwrap_or(text.len()));
    // A serial number may hold characters that would split a host list.
    let is_whole =
        hostlist::items(hosts).nth(1).is_none() || ledger.cards_named(text.trim()).next().is_some();
    let items = hostlist::items(if is_whole { "" } else { hosts });
    is_whole.then(|| text.to_owned()).into_iter().chain(items.map(move |it| format!("{it}{place}")))
}

/// Adds what a target names to `parts`, and returns whether it named anything. A range may have gaps.
fn add_target(
    names: &LazyNames,
    text: &str,
    target: &Target,
    parts: &mut BTreeMap<String, Part>,
) -> Result<bool, RequestError> {
    let (ledger, mut found) = (names.ledger, false);
    let whole_text = Some(text.trim()).filter(|_| target.names.len() > 1);
    for typed in target.names.iter().map(String::as_str).chain(whole_text) {
        let cards: Vec<_> = ledger.cards_named(typed).collect();
        if target.place.is_none() && !names.is_exact(typed) && !cards.is_empty() {
            for (card, stay) in
                cards.iter().flat_map(|card| card.stays.iter().map(move |stay| (card.id, stay)))
            {
                parts.entry(stay.node.clone()).or_default().cards.insert(card);
            }
            found = true;
            continue;
        }
        let Some(name) = names.resolve(typed)? else { continue };
        if let Some(place) = target.place {
            let slots = ledger.node(name).map_or(&[][..], |node| &node.slots);
            let Some(at) = place.find(slots.iter().map(|slot| &slot.facts)) else { continue };
            check_index(ledger, place, &slots[..=at])?;
            parts.entry(name.to_owned()).or_default().slots.insert(slots[at].facts.slot.clone());
        } else {
            parts.entry(name.to_owned()).or_default().whole = true;
        }
        found = true;
    }
    Ok(found)
}

/// NVML gives a missing GPU's index to the next one. `slots` ends with the one that has it now.
fn check_index(
    ledger: &Ledger,
    place: GpuLocator,
    slots: &[Arc<Slot>],
) -> Result<(), RequestError> {
    let (GpuLocator::Index(index), [earlier @ .., found]) = (place, slots) else { return Ok(()) };
    let is_missing =
        |slot: &Arc<Slot>| slot.facts.state() == GpuState::Missing && !ledger.is_retired(slot.card);
    match earlier.get(index as usize).filter(|_| earlier.iter().any(is_missing)) {
        None => Ok(()),
        Some(former) => Err(RequestError::Invalid(format!(
            "a GPU of {} is missing, so the index {index} has moved; write {} or {}",
            found.node,
            former.place(),
            found.place()
        ))),
    }
}

fn not_found(names: &LazyNames, shown: &str, target: &Target) -> String {
    let ledger = names.ledger;
    let hint = || match &target.names[..] {
        [name] => did_you_mean(name, ledger.nodes().map(|(name, _)| name)),
        _ => String::new(),
    };
    let mut known = target.names.iter().filter_map(|name| names.resolve(name).ok()?);
    match (target.place, known.find(|name| ledger.node(name).is_some())) {
        (Some(place), Some(node)) => {
            format!("{node} has no GPU {place}; `gpuinv gpus {node}` lists its GPUs")
        }
        (Some(_), None) => format!("'{shown}' names no known node{}", hint()),
        (None, _) => format!("'{shown}' is no known node, UUID or serial number{}", hint()),
    }
}
