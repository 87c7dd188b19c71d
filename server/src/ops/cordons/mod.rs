//! Keeping new work off nodes, slots and cards.

#[cfg(test)]
mod tests;

use std::collections::HashSet;

use gpuinv_model::time::DAY;
use gpuinv_proto::v1::{
    Changed, Cordon, CordonRequest, Event, EventKind, Subject, UncordonRequest,
};

use super::{check_texts, select, with_author, with_reason, write_revision};
use crate::{
    error::RequestError,
    query::Selected,
    state::{
        Draft, Ledger, events,
        record::{CordonRecord, Record, Slot},
        view::NodeView,
    },
};

const MAX_TTL: i64 = 3650 * DAY;

/// What is cordoned.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum CordonTarget {
    Node(String),
    /// Only until it is verified: the card that comes in place of a bad one must be tested too.
    Slot {
        node: String,
        slot: String,
    },
    Card(u64),
}

pub(crate) fn cordon(draft: &mut Draft, request: CordonRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author, &request.reason])?;
    if request.reason.trim().is_empty() {
        return Err(RequestError::Invalid("a cordon needs a reason".to_owned()));
    }
    if request.ttl_ms.is_some_and(|ttl_ms| !(1..=MAX_TTL).contains(&ttl_ms)) {
        return Err(RequestError::Invalid(
            "a cordon lasts from 1ms to 3650d; give no length for one that stays".to_owned(),
        ));
    }
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let selected = select(draft, request.selection, Subject::Nodes)?;
    let cordon = Cordon {
        reason: request.reason,
        author: request.author,
        since_ms: now_ms,
        expires_ms: request.ttl_ms.map(|ttl_ms| now_ms + ttl_ms),
        until_verified: request.until_verified,
    };
    let what = if cordon.until_verified { "cordoned until verified" } else { "cordoned" };
    let summary = with_reason(what, &cordon.reason);
    Ok(write_revision(draft, |draft, changed| {
        let put = |draft: &mut Draft, changed: &mut _, target: CordonTarget, gpu_count| {
            let (cordon, clock_lead_ms) = (cordon.clone(), draft.clock_lead_ms());
            let author = cordon.author.clone();
            draft.put(
                now_ms,
                Record::Cordon(CordonRecord { cordon, clock_lead_ms, gpu_count, ..target.key() }),
            );
            target.emit_event(draft, EventKind::Cordoned, summary.clone(), &author, changed);
        };
        for (node, slots) in selected.nodes(&fleet, now_ms) {
            if is_whole(&selected, node.name) {
                if node.cordon(None).is_some_and(|old| outlasts(old, &cordon)) {
                    changed.kept_cordons.push(node.name.to_owned());
                } else {
                    let gpu_count = fleet.ledger.gpus_in_service(node.state);
                    put(draft, changed, CordonTarget::Node(node.name.to_owned()), gpu_count);
                }
                continue;
            }
            for slot in slots {
                if node.gpu_cordon(slot.card).is_some_and(|old| outlasts(old, &cordon)) {
                    changed.kept_cordons.push(slot.place());
                    continue;
                }
                let (of_slot, of_card) =
                    (CordonTarget::of_slot(slot), CordonTarget::Card(slot.card));
                let (new, old) =
                    if cordon.until_verified { (of_slot, of_card) } else { (of_card, of_slot) };
                // A GPU's new cordon replaces its old one. A card's own must go on following it.
                if old.is_cordoned(&fleet.ledger) && cordon.until_verified {
                    let (cordon, clock_lead_ms) = (cordon.clone(), draft.clock_lead_ms());
                    let record = CordonRecord { cordon, clock_lead_ms, ..old.key() };
                    draft.put(now_ms, Record::Cordon(record));
                } else if old.is_cordoned(&fleet.ledger) {
                    draft.remove(now_ms, Record::Cordon(old.key()));
                }
                put(draft, changed, new, 0);
            }
        }
    }))
}

/// Whether an old cordon must stay, because a new one for another reason could end before it.
fn outlasts(old: &Cordon, new: &Cordon) -> bool {
    let end = |cordon: &Cordon| (cordon.expires_ms.unwrap_or(i64::MAX), !cordon.until_verified);
    old.reason != new.reason && end(old) > end(new)
}

fn is_whole(selected: &Selected, node: &str) -> bool {
    selected.part(node).is_some_and(|part| part.whole)
}

pub(crate) fn uncordon(
    draft: &mut Draft,
    request: UncordonRequest,
) -> Result<Changed, RequestError> {
    check_texts([&request.author])?;
    // A field such as `cordoned` is a node's and a GPU's, and the cordons of both are meant.
    let of_gpus = select(draft, request.selection.clone(), Subject::Gpus);
    let (selected, of_gpus) = match select(draft, request.selection, Subject::Nodes) {
        Err(RequestError::NotFound(_)) => (of_gpus?, None),
        selected => (selected?, of_gpus.ok()),
    };
    let is_cordoned =
        |node: &str| draft.ledger().node(node).is_some_and(|node| node.cordon.is_some());
    let in_cordoned_node = selected
        .nodes(draft.fleet(), draft.now_ms)
        .map(|(node, _)| node.name)
        .find(|&node| is_cordoned(node) && selected.part(node).is_some_and(|part| !part.whole));
    let mut targets = all_targets(draft, &selected);
    targets.extend(of_gpus.iter().flat_map(|selected| all_targets(draft, selected)));
    let mut seen = HashSet::new();
    targets.retain(|target| seen.insert(target.clone()));
    targets.retain(|target| target.is_cordoned(draft.ledger()));
    let untested = selected.gpus(draft.fleet(), draft.now_ms).filter(|(node, slot)| {
        waits_for_tests(*node, slot) && !seen.contains(&CordonTarget::Card(slot.card))
    });
    let kept_cordons = Vec::from_iter(untested.map(|(_, slot)| slot.place()));
    if let Some(node) = in_cordoned_node.filter(|_| targets.is_empty()) {
        return Err(RequestError::Conflict(format!(
            "the cordon is on all of {node}; uncordon the node"
        )));
    }
    Ok(write_revision(draft, |draft, changed| {
        changed.kept_cordons = kept_cordons;
        lift(draft, targets, "uncordoned", &request.author, changed)
    }))
}

pub(crate) fn expire(draft: &mut Draft) {
    let is_over = |record: &CordonRecord| {
        record.deadline().is_some_and(|deadline| draft.moment.overdue_ms(deadline) >= 0)
    };
    let nodes = draft.ledger().nodes().map(|(_, node)| node);
    let in_nodes = nodes.flat_map(|node| node.cordon.iter().chain(&node.slot_cordons));
    let on_cards = draft.ledger().card_cordons().map(|(_, record)| record);
    let all = in_nodes.map(|record| &**record).chain(on_cards);
    let targets = all.filter(|record| is_over(record)).map(CordonTarget::of_record).collect();
    write_revision(draft, |draft, changed| {
        lift(draft, targets, "its cordon has expired", "", changed)
    });
}

pub(crate) fn lift_verified(draft: &mut Draft, targets: Vec<CordonTarget>) {
    write_revision(draft, |draft, changed| {
        lift(draft, targets, "uncordoned: the full tests were passed", "", changed)
    });
}

fn lift(
    draft: &mut Draft,
    targets: Vec<CordonTarget>,
    summary: &str,
    author: &str,
    changed: &mut Changed,
) {
    for target in targets {
        draft.remove(draft.now_ms, Record::Cordon(target.key()));
        target.emit_event(draft, EventKind::Uncordoned, summary.to_owned(), author, changed);
    }
}

fn waits_for_tests(node: NodeView, slot: &Slot) -> bool {
    node.gpu_cordon(slot.card).is_some_and(|cordon| cordon.until_verified)
}

/// Everything in a selection whose cordon it lifts. A GPU that waits for its tests must be chosen itself.
fn all_targets(draft: &Draft, selected: &Selected) -> Vec<CordonTarget> {
    let mut targets = Vec::new();
    for (node, mut slots) in selected.nodes(draft.fleet(), draft.now_ms) {
        if is_whole(selected, node.name) {
            targets.push(CordonTarget::Node(node.name.to_owned()));
            let on_slots = node.state.slot_cordons.iter();
            let on_empty = on_slots.filter(|record| node.state.slot(record.slot()).is_none());
            targets.extend(on_empty.map(|record| CordonTarget::of_record(record)));
            slots.retain(|slot| !waits_for_tests(node, slot));
        }
        for slot in slots {
            targets.extend([CordonTarget::of_slot(slot), CordonTarget::Card(slot.card)]);
        }
    }
    targets
}

impl CordonTarget {
    pub(crate) fn of_slot(slot: &Slot) -> Self {
        Self::Slot { node: slot.node.clone(), slot: slot.facts.slot.clone() }
    }

    fn of_record(record: &CordonRecord) -> Self {
        match (record.card, record.slot.clone()) {
            (Some(card), _) => Self::Card(card),
            (None, Some(slot)) => Self::Slot { node: record.node.clone(), slot },
            (None, None) => Self::Node(record.node.clone()),
        }
    }

    /// A record that holds only what identifies it.
    fn key(&self) -> CordonRecord {
        let mut record = CordonRecord::default();
        match self {
            Self::Node(node) => record.node.clone_from(node),
            Self::Slot { node, slot } => {
                record.node.clone_from(node);
                record.slot = Some(slot.clone());
            }
            Self::Card(card) => record.card = Some(*card),
        }
        record
    }

    fn is_cordoned(&self, ledger: &Ledger) -> bool {
        match self {
            Self::Node(node) => ledger.node(node).is_some_and(|node| node.cordon.is_some()),
            Self::Slot { node, slot } => ledger
                .node(node)
                .is_some_and(|node| node.slot_cordons.iter().any(|record| record.slot() == slot)),
            Self::Card(card) => ledger.card_cordon(*card).is_some(),
        }
    }

    fn emit_event(
        self,
        draft: &mut Draft,
        kind: EventKind,
        summary: String,
        author: &str,
        changed: &mut Changed,
    ) {
        let event = match self {
            Self::Node(node) => {
                changed.nodes.push(node.clone());
                events::node_event(kind, &node, draft.now_ms, summary)
            }
            Self::Slot { node, slot } => {
                changed.gpus.push(format!("{node}/{slot}"));
                match draft.ledger().node(&node).and_then(|node| node.slot(&slot)) {
                    Some(slot) => events::gpu_event(kind, slot, draft.now_ms, summary),
                    None => Event {
                        pci: Some(slot),
                        ..events::node_event(kind, &node, draft.now_ms, summary)
                    },
                }
            }
            Self::Card(card) => {
                let Some(&slot) = draft.ledger().slots_of(card).first() else { return };
                changed.gpus.push(slot.place());
                events::gpu_event(kind, slot, draft.now_ms, summary)
            }
        };
        draft.emit(with_author(author, event));
    }
}
