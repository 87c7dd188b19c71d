//! Finds the nodes, slots and cards that targets and a filter choose.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use gpuinv_model::{
    Target,
    fields::GpuRow,
    hostlist,
    text::{did_you_mean, natural_order, truncate},
    time::HOUR,
};
use gpuinv_proto::v1::{Event, EventKind, Selection, Subject};

use super::{Catalogue, Filter, Row};
use crate::fleet::{
    Fleet, Ledger, Refusal,
    record::{FindingRecord, Slot},
    view::NodeView,
};

const MOST_GPU_HOURS: i64 = 500_000;

/// What was chosen, node by node, in natural order.
pub(crate) struct Chosen {
    parts: Vec<(String, Part)>,
    /// Nothing was left out, nor will be as the fleet grows.
    pub everything: bool,
    /// Before the filter, and `None` for the whole fleet.
    targeted: Option<BTreeMap<String, Part>>,
    filter: Filter,
}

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

    fn slots_of<'a>(&self, node: NodeView<'a>) -> impl Iterator<Item = &'a Slot> {
        node.slots().filter(|slot| self.includes(&slot.facts.slot, slot.card))
    }
}

impl Chosen {
    /// `subject` decides whose field a name means, where a node and a GPU both have it.
    pub(crate) fn by(
        fleet: &Fleet,
        selection: &Selection,
        subject: Subject,
        now_ms: i64,
    ) -> Result<Self, Refusal> {
        let catalogue =
            Catalogue { ledger: &fleet.ledger, subject, ledger_only: selection.at_ms.is_some() };
        let filter = Filter::parse(&selection.filter, catalogue).map_err(Refusal::Malformed)?;
        let mut parts = targeted(fleet, &selection.targets)?;
        let targeted = (!selection.targets.is_empty()).then(|| parts.iter().cloned().collect());
        if !filter.is_empty() {
            parts.retain_mut(|(name, part)| {
                fleet.view(name, now_ms).is_some_and(|node| narrow(part, node, &filter))
            });
        }
        Ok(Self {
            parts,
            everything: selection.targets.is_empty() && filter.is_empty(),
            targeted,
            filter,
        })
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = (&str, &Part)> {
        self.parts.iter().map(|(name, part)| (name.as_str(), part))
    }

    pub(crate) fn part(&self, node: &str) -> Option<&Part> {
        let at = self.parts.binary_search_by(|(name, _)| natural_order(name, node)).ok()?;
        Some(&self.parts[at].1)
    }

    /// The nodes that were chosen whole, or that hold a chosen GPU, each with its chosen GPUs.
    pub(crate) fn nodes<'a>(
        &'a self,
        fleet: &'a Fleet,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, Vec<&'a Slot>)> {
        self.parts().filter_map(move |(name, part)| {
            let node = fleet.view(name, now_ms)?;
            let slots: Vec<_> = part.slots_of(node).collect();
            (part.whole || !slots.is_empty()).then_some((node, slots))
        })
    }

    pub(crate) fn gpus<'a>(
        &'a self,
        fleet: &'a Fleet,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, &'a Slot)> {
        self.nodes(fleet, now_ms)
            .flat_map(|(node, slots)| slots.into_iter().map(move |slot| (node, slot)))
    }

    /// A GPU's findings are its own, and those of its node that bear on it.
    pub(crate) fn findings<'a>(
        &'a self,
        fleet: &'a Fleet,
        rules: &'a [String],
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, &'a FindingRecord)> {
        self.nodes(fleet, now_ms).flat_map(move |(node, slots)| {
            let all = slots.len() == node.state.slots.len();
            let chosen = move |record: &&FindingRecord| {
                (rules.is_empty() || rules.contains(&record.finding.rule))
                    && (all || slots.iter().any(|slot| record.bears_on(slot)))
            };
            node.state
                .findings
                .iter()
                .map(|record| &**record)
                .filter(chosen)
                .map(move |record| (node, record))
        })
    }

    /// Refuses a period in which the chosen GPUs have more single samples than one answer should hold.
    pub(crate) fn check_gpu_hours(
        &self,
        fleet: &Fleet,
        period: &Range<i64>,
        now_ms: i64,
    ) -> Result<(), Refusal> {
        let known_since_ms =
            |slot: &Slot| Some(fleet.ledger.card(slot.card)?.stays.first()?.since_ms);
        let lengths = self.gpus(fleet, now_ms).filter_map(|(_, slot)| {
            Some(period.end.min(now_ms) - period.start.max(known_since_ms(slot)?))
        });
        match lengths.map(|length_ms| length_ms.max(0) / HOUR).sum::<i64>() {
            ..=MOST_GPU_HOURS => Ok(()),
            hours => Err(Refusal::Malformed(format!(
                "that is {hours} GPU-hours of samples, and the limit is {MOST_GPU_HOURS}; give --step 1h, or ask for less"
            ))),
        }
    }

    /// Whether an event concerns a chosen node, or a chosen slot or card. A move concerns both ends.
    pub(crate) fn covers(&self, event: &Event) -> bool {
        let includes = |part: &Part| {
            part.includes(event.pci(), event.card_id())
                || part.cards.contains(&event.replaced_card_id())
        };
        let origin =
            event.old_value().split_once('/').filter(|_| event.kind() == EventKind::GpuMoved);
        let has_left = |(node, slot)| self.part(node).is_some_and(|part| part.includes(slot, 0));
        self.everything
            || self.part(&event.node).is_some_and(includes)
            || origin.is_some_and(has_left)
    }

    /// Whether a card would be chosen in a node that it may have left.
    pub(super) fn covers_row(&self, node: &str, gpu: &GpuRow, row: Row) -> bool {
        let includes = |part: &Part| part.includes(&gpu.facts.slot, gpu.card.unwrap_or_default());
        self.targeted.as_ref().is_none_or(|parts| parts.get(node).is_some_and(includes))
            && self.filter.matches(row)
    }
}

/// Keeps what matches of a part, and says whether anything does. A filter on GPUs chooses GPUs, never
/// a whole node, unless the node has none.
fn narrow(part: &mut Part, node: NodeView, filter: &Filter) -> bool {
    let row = Row { ledger: node.ledger(), node: &node.row(), gpu: None };
    if !filter.looks_at_gpus() || node.state.slots.is_empty() {
        return filter.matches(row);
    }
    let node = node.without_samples_unless(filter.needs_samples());
    let matching = part
        .slots_of(node)
        .filter(|slot| filter.matches(Row { gpu: Some(&node.gpu_row(slot)), ..row }));
    *part = Part { cards: matching.map(|slot| slot.card).collect(), ..Part::default() };
    !part.cards.is_empty()
}

/// No targets choose the whole fleet.
fn targeted(fleet: &Fleet, targets: &[String]) -> Result<Vec<(String, Part)>, Refusal> {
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
