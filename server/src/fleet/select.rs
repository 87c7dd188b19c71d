//! Finds the nodes, slots and cards that targets name.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Target, hostlist,
    text::{did_you_mean, natural_order, truncate},
};

use super::{Fleet, Ledger, record::Slot, view::NodeView};

/// Why a request gets no answer.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Malformed(String),
    NotFound(String),
}

/// What was chosen, node by node, in natural order.
pub(crate) struct Chosen(pub Vec<(String, Part)>);

/// What was chosen of one node.
#[derive(Clone, Default)]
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
}

impl Chosen {
    /// No targets choose the whole fleet.
    pub(crate) fn by(ledger: &Ledger, targets: &[String]) -> Result<Self, Refusal> {
        if targets.is_empty() {
            let whole = Part { whole: true, ..Part::default() };
            return Ok(Self(
                ledger.nodes().map(|(name, _)| (name.to_owned(), whole.clone())).collect(),
            ));
        }
        let mut parts = BTreeMap::new();
        let mut room = hostlist::MOST_HOSTS;
        for text in targets {
            let shown = truncate(text, 100);
            let malformed =
                |why: &str| Refusal::Malformed(format!("'{shown}' is no target: {why}"));
            let target: Target = text.parse().map_err(|why: String| malformed(&why))?;
            room = room
                .checked_sub(target.names.len())
                .ok_or_else(|| malformed("the targets name too many nodes"))?;
            if !choose(ledger, text, &target, &mut parts) {
                return Err(Refusal::NotFound(not_found(ledger, shown, &target)));
            }
        }
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by(|a, b| natural_order(&a.0, &b.0));
        Ok(Self(parts))
    }

    /// The nodes that were named, or that hold a chosen GPU, each with its chosen GPUs.
    pub(crate) fn nodes<'a>(
        &'a self,
        fleet: &'a Fleet,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, Vec<&'a Slot>)> {
        self.0.iter().filter_map(move |(name, part)| {
            let view = fleet.view(name, now_ms)?;
            let slots = view.state.slots.iter().map(|slot| &**slot);
            let slots: Vec<_> =
                slots.filter(|slot| part.includes(&slot.facts.slot, slot.card)).collect();
            (part.whole || !slots.is_empty()).then_some((view, slots))
        })
    }

    pub(crate) fn gpus<'a>(
        &'a self,
        fleet: &'a Fleet,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, &'a Slot)> {
        self.nodes(fleet, now_ms)
            .flat_map(|(view, slots)| slots.into_iter().map(move |slot| (view, slot)))
    }
}

/// Whether the target named anything. Names in a host list that do not exist are passed over.
fn choose(
    ledger: &Ledger,
    text: &str,
    target: &Target,
    parts: &mut BTreeMap<String, Part>,
) -> bool {
    let mut found = false;
    // A serial number may hold characters that would part a host list.
    let whole_text = Some(text.trim()).filter(|_| target.names.len() > 1);
    for name in target.names.iter().map(String::as_str).chain(whole_text) {
        match (ledger.node(name), target.place) {
            (Some(_), None) => {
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
            (None, None) => {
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
