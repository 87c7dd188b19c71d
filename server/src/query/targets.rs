//! Finds the nodes, slots and cards that targets name.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Target, hostlist,
    text::{did_you_mean, natural_order, truncate},
};

use crate::fleet::{Fleet, Ledger, Refusal, record::Slot, view::NodeView};

/// What was chosen of one node.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Part {
    pub whole: bool,
    pub slots: BTreeSet<String>,
    /// Cards that are or were in it.
    pub cards: BTreeSet<u64>,
}

impl Part {
    pub(crate) fn includes(&self, slot: &str, card: u64) -> bool {
        self.whole || self.slots.contains(slot) || self.cards.contains(&card)
    }

    pub(super) fn slots_of<'a>(&self, node: NodeView<'a>) -> impl Iterator<Item = &'a Slot> {
        node.slots().filter(|slot| self.includes(&slot.facts.slot, slot.card))
    }
}

/// No targets choose the whole fleet.
pub(super) fn targeted(fleet: &Fleet, targets: &[String]) -> Result<Vec<(String, Part)>, Refusal> {
    if targets.is_empty() {
        let whole = Part { whole: true, ..Part::default() };
        return Ok(fleet
            .ledger
            .nodes()
            .map(|(name, _)| (name.to_owned(), whole.clone()))
            .collect());
    }
    let mut parts = BTreeMap::new();
    let mut room = hostlist::MOST_HOSTS;
    for text in targets {
        let shown = truncate(text, 100);
        let malformed = |why: &str| Refusal::Malformed(format!("'{shown}' is no target: {why}"));
        let target: Target = text.parse().map_err(|why: String| malformed(&why))?;
        room = room
            .checked_sub(target.names.len())
            .ok_or_else(|| malformed("the targets name too many nodes"))?;
        if !choose(fleet, text, &target, &mut parts) {
            return Err(Refusal::NotFound(not_found(&fleet.ledger, shown, &target)));
        }
    }
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by(|a, b| natural_order(&a.0, &b.0));
    Ok(parts)
}

/// Whether the target named anything. Names in a host list that do not exist are passed over.
fn choose(fleet: &Fleet, text: &str, target: &Target, parts: &mut BTreeMap<String, Part>) -> bool {
    let (ledger, mut found) = (&fleet.ledger, false);
    // A serial number may hold characters that would part a host list.
    let whole_text = Some(text.trim()).filter(|_| target.names.len() > 1);
    for name in target.names.iter().map(String::as_str).chain(whole_text) {
        match (ledger.node(name), target.place) {
            // A retired node still has its past.
            (node, None) if node.is_some() || fleet.live.node(name).is_some() => {
                parts.entry(name.to_owned()).or_default().whole = true;
                found = true;
            }
            (Some(node), Some(place)) => {
                let Some(at) = place.find(node.slots.iter().map(|slot| &slot.facts)) else {
                    continue;
                };
                parts
                    .entry(name.to_owned())
                    .or_default()
                    .slots
                    .insert(node.slots[at].facts.slot.clone());
                found = true;
            }
            (_, None) => {
                for card in ledger.cards_named(name) {
                    for stay in &card.stays {
                        parts.entry(stay.node.clone()).or_default().cards.insert(card.id);
                    }
                    found = true;
                }
            }
            (None, Some(_)) => {}
        }
    }
    found
}

fn not_found(ledger: &Ledger, shown: &str, target: &Target) -> String {
    let hint = || match &target.names[..] {
        [name] => did_you_mean(name, ledger.nodes().map(|(name, _)| name)),
        _ => String::new(),
    };
    match (target.place, target.names.iter().find(|name| ledger.node(name).is_some())) {
        (Some(place), Some(node)) => {
            format!("{node} has no GPU {place}; `gpuinv gpus {node}` lists its GPUs")
        }
        (Some(_), None) => format!("'{shown}' names no known node{}", hint()),
        (None, _) => format!("'{shown}' is no known node, UUID or serial number{}", hint()),
    }
}
