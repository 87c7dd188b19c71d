//! Retires nodes and cards, so that they are no longer listed or expected.

use std::collections::BTreeSet;

use gpuinv_proto::v1::{Changed, EventKind, GpuState, RetireRequest, Subject};

use super::{
    check_texts, expectations::declaration, select, with_author, with_reason, write_revision,
};
use crate::{
    error::RequestError,
    health,
    ingest::location,
    state::{
        Draft, Ledger, events,
        record::{Card, Declaration, Record, Slot},
        view::NodeView,
    },
};

pub(crate) fn retire(draft: &mut Draft, request: RetireRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author, &request.reason])?;
    let selected = select(draft, request.selection, Subject::Nodes)?;
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let is_whole = |node: &NodeView| selected.part(node.name).is_some_and(|part| part.whole);
    if let Some((node, _)) =
        selected.nodes(&fleet, now_ms).find(|(node, _)| is_whole(node) && !node.stale)
    {
        return Err(RequestError::Conflict(format!(
            "{} still reports, and would join again; stop its agent, and wait until it is stale",
            node.name
        )));
    }
    let (author, summary) = (&request.author, with_reason("retired", &request.reason));
    Ok(write_revision(draft, |draft, changed| {
        for (node, slots) in selected.nodes(&fleet, now_ms) {
            if is_whole(&node) {
                retire_node(draft, node, author);
                draft.emit(with_author(
                    author,
                    events::node_event(EventKind::Retired, node.name, now_ms, summary.clone()),
                ));
                changed.nodes.push(node.name.to_owned());
                continue;
            }
            let mut retired = 0;
            for slot in slots.into_iter().filter(|slot| !fleet.ledger.is_retired(slot.card)) {
                retired += 1;
                retire_card(draft, slot);
                draft.emit(with_author(
                    author,
                    events::gpu_event(EventKind::Retired, slot, now_ms, summary.clone()),
                ));
                changed.gpus.push(slot.place());
            }
            lower_expected_count(draft, node.name, retired);
        }
        let named = BTreeSet::from_iter(selected.parts().flat_map(|(_, part)| &part.cards));
        for card in named.into_iter().filter_map(|&id| fleet.ledger.card(id)) {
            // A card is often replaced first, and retired when it is sent away.
            let has_departed = !card.retired && fleet.ledger.slots_of(card.id).is_empty();
            if let Some(last) = last_slot(&fleet.ledger, card.id).filter(|_| has_departed) {
                draft.put(now_ms, Record::Card(Card { retired: true, ..Card::clone(card) }));
                let event = events::gpu_event(EventKind::Retired, &last, now_ms, summary.clone());
                draft.emit(with_author(author, event));
                changed.gpus.push(events::describe(&last.facts));
            }
        }
    }))
}

/// Where a card is, or else where it last was.
pub(crate) fn last_slot(ledger: &Ledger, id: u64) -> Option<Slot> {
    if let Some(slot) = ledger.slots_of(id).first() {
        return Some(Slot::clone(slot));
    }
    let card = ledger.card(id)?;
    let (node, facts) = (card.stays.last()?.node.clone(), card.last_known.as_ref()?.facts.clone());
    Some(Slot { node, card: id, facts, ..Slot::default() })
}

fn mark_retired(draft: &mut Draft, slot: &Slot) {
    if let Some(card) =
        draft.ledger().card(slot.card).filter(|card| card.lives_in(&slot.node, &slot.facts.slot))
    {
        draft.put(draft.now_ms, Record::Card(Card { retired: true, ..Card::clone(card) }));
    }
}

/// A missing card is removed from the list now. One that is present is removed when it leaves its slot.
fn retire_card(draft: &mut Draft, slot: &Slot) {
    mark_retired(draft, slot);
    if slot.facts.state() == GpuState::Missing {
        draft.remove(draft.now_ms, Record::Slot(slot.clone()));
    }
}

/// Lowers the node's expected GPU count by the retired ones, so that `few_gpus` does not open.
fn lower_expected_count(draft: &mut Draft, name: &str, retired: u32) {
    let Some(node) = draft.ledger().node(name) else { return };
    let count = draft.ledger().gpus_in_service(node);
    let old = declaration(draft, name);
    let expected = old.gpus.unwrap_or(count + retired);
    // A node that was short before is still short by as many.
    let gpus = expected.saturating_sub(retired).max(count.min(expected));
    if gpus < expected {
        let vacancies = old.vacancies + expected - gpus;
        draft.put(
            draft.now_ms,
            Record::Declaration(Declaration { gpus: Some(gpus), vacancies, ..old }),
        );
    }
}

fn retire_node(draft: &mut Draft, node: NodeView, author: &str) {
    node.slots().for_each(|slot| mark_retired(draft, slot));
    remove_node(draft, node, author);
}

/// Removes all of a node's records from the ledger, and frees its name.
pub(super) fn remove_node(draft: &mut Draft, node: NodeView, author: &str) {
    let (now_ms, name, state) = (draft.now_ms, node.name.to_owned(), node.state);
    for slot in node.slots() {
        location::end_stay(draft, node.last_seen_ms().unwrap_or(now_ms), slot);
    }
    for record in state.findings.iter().filter(|record| record.counts()) {
        draft.emit(with_author(
            author,
            health::event(EventKind::FindingClosed, node, record, now_ms),
        ));
    }
    for record in state.records_to_remove(&name) {
        draft.remove(now_ms, record);
    }
    draft.free_name(&name);
    draft.release(&name);
}
