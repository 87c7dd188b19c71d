//! Keeping new work off nodes, slots and cards.

mod choice;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use choice::{Choice, choose, reads_cordons};
use gpuinv_model::time::DAY;
use gpuinv_proto::v1::{Changed, Cordon, CordonRequest, Event, EventKind, UncordonRequest};

use super::{check_texts, with_author, with_reason, write_revision};
use crate::{
    error::RequestError,
    state::{
        Draft, Ledger, events,
        record::{CordonRecord, Record, Slot},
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
    let choices = choose(draft, &fleet, request.selection)?;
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
        for choice @ Choice { node, slots, .. } in &choices {
            if choice.means_node() {
                if node.cordon(None).is_some_and(|old| outlasts(old, &cordon)) {
                    changed.kept_cordons.push(node.name.to_owned());
                } else {
                    let gpu_count = fleet.ledger.gpus_in_service(node.state);
                    put(draft, changed, CordonTarget::Node(node.name.to_owned()), gpu_count);
                }
                continue;
            }
            for &slot in slots {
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

/// Whether a GPU's cordon is apart from its node's, and so stays unless the GPU is named. Otherwise the
/// end of a node's maintenance would put a card with a bad fan back to work.
fn stands_apart(choice: &Choice, card: u64) -> bool {
    let (own, of_node) = (choice.node.gpu_cordon(card), choice.node.cordon(None));
    choice.node.ledger().card_cordon_record(card).is_some_and(|record| record.has_outlasted_node)
        || own.zip(of_node).is_some_and(|(own, of_node)| own.reason != of_node.reason)
        || own.is_some_and(|own| own.until_verified) && choice.means_node()
}

pub(crate) fn uncordon(
    draft: &mut Draft,
    request: UncordonRequest,
) -> Result<Changed, RequestError> {
    check_texts([&request.author])?;
    let fleet = draft.fleet().clone();
    let means_all = reads_cordons(&fleet.ledger, request.selection.as_ref());
    let choices = choose(draft, &fleet, request.selection)?;
    let (mut targets, mut kept_cordons) = (Vec::new(), Vec::new());
    for choice @ Choice { node, slots, matches_node, named_cards } in &choices {
        if *matches_node {
            targets.push(CordonTarget::Node(node.name.to_owned()));
        } else if node.state.cordon.is_some() {
            kept_cordons.push(node.name.to_owned());
        }
        if choice.means_node() {
            // An empty slot cannot be named.
            let on_slots = node.state.slot_cordons.iter();
            let on_empty = on_slots.filter(|record| node.state.slot(record.slot()).is_none());
            targets.extend(on_empty.map(|record| CordonTarget::of_record(record)));
        }
        for &slot in slots.iter().filter(|slot| node.gpu_cordon(slot.card).is_some()) {
            let is_meant = !matches_node || means_all || named_cards.contains(&slot.card);
            if !is_meant && stands_apart(choice, slot.card) {
                kept_cordons.push(slot.place());
            } else {
                targets.extend([CordonTarget::of_slot(slot), CordonTarget::Card(slot.card)]);
            }
        }
    }
    // A card that has just moved is in two slots.
    let mut seen = HashSet::new();
    targets.retain(|target| target.is_cordoned(&fleet.ledger) && seen.insert(target.clone()));
    let in_cordoned_node = choices.iter().find(|choice| choice.node.state.cordon.is_some());
    if let Some(Choice { node, .. }) = in_cordoned_node.filter(|_| targets.is_empty()) {
        return Err(RequestError::Conflict(format!(
            "the cordon is on all of {}; uncordon the node",
            node.name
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
    let ledger = draft.ledger().clone();
    let slots =
        changed.nodes.iter().filter_map(|node| ledger.node(node)).flat_map(|node| &node.slots);
    for record in slots.filter_map(|slot| ledger.card_cordon_record(slot.card)) {
        let record = CordonRecord { has_outlasted_node: true, ..record.clone() };
        draft.put(draft.now_ms, Record::Cordon(record));
    }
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
