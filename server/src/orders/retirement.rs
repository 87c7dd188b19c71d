//! Takes nodes and cards out of what is expected.

use std::collections::BTreeSet;

use gpuinv_proto::v1::{Changed, EventKind, GpuState, RetireRequest, Subject};

use super::{by, carry_out, check_texts, choose, declarations::declaration, with_reason};
use crate::{
    fleet::{
        Draft, Ledger, Refusal, changes,
        live::Step,
        record::{Busy, Card, CordonRecord, Declaration, Node, Record, Silence, Slot},
        view::NodeView,
        whereabouts,
    },
    health,
};

pub(crate) fn retire(draft: &mut Draft, request: RetireRequest) -> Result<Changed, Refusal> {
    check_texts([&request.author, &request.reason])?;
    let chosen = choose(draft, request.selection, Subject::Nodes)?;
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let is_whole = |node: &NodeView| chosen.part(node.name).is_some_and(|part| part.whole);
    if let Some((node, _)) =
        chosen.nodes(&fleet, now_ms).find(|(node, _)| is_whole(node) && !node.stale)
    {
        return Err(Refusal::Conflict(format!(
            "{} still reports, and would join again; stop its agent, and wait until it is stale",
            node.name
        )));
    }
    let (author, summary) = (&request.author, with_reason("retired", &request.reason));
    Ok(carry_out(draft, |draft, changed| {
        for (node, slots) in chosen.nodes(&fleet, now_ms) {
            if is_whole(&node) {
                retire_node(draft, node, author);
                draft.emit(by(
                    author,
                    changes::node_event(EventKind::Retired, node.name, now_ms, summary.clone()),
                ));
                changed.nodes.push(node.name.to_owned());
                continue;
            }
            for slot in slots.into_iter().filter(|slot| !fleet.ledger.is_retired(slot.card)) {
                retire_card(draft, slot);
                draft.emit(by(
                    author,
                    changes::gpu_event(EventKind::Retired, slot, now_ms, summary.clone()),
                ));
                changed.gpus.push(slot.place());
            }
            expect_no_more(draft, node.name);
        }
        let named = BTreeSet::from_iter(chosen.parts().flat_map(|(_, part)| &part.cards));
        for card in named.into_iter().filter_map(|&id| fleet.ledger.card(id)) {
            if let Some(last) = last_slot_of_departed(&fleet.ledger, card) {
                draft.put(now_ms, Record::Card(Card { retired: true, ..Card::clone(card) }));
                let event = changes::gpu_event(EventKind::Retired, &last, now_ms, summary.clone());
                draft.emit(by(author, event));
                changed.gpus.push(changes::describe(&last.facts));
            }
        }
    }))
}

/// A card is often replaced first, and retired when it is sent away.
fn last_slot_of_departed(ledger: &Ledger, card: &Card) -> Option<Slot> {
    let (node, facts) = (card.stays.last()?.node.clone(), card.parting.as_ref()?.facts.clone());
    (!card.retired && ledger.slots_of(card.id).is_empty()).then(|| Slot {
        node,
        card: card.id,
        facts,
        ..Slot::default()
    })
}

fn mark_retired(draft: &mut Draft, slot: &Slot) {
    if let Some(card) =
        draft.ledger().card(slot.card).filter(|card| card.lives_in(&slot.node, &slot.facts.slot))
    {
        draft.put(draft.now_ms, Record::Card(Card { retired: true, ..Card::clone(card) }));
    }
}

/// One that is still in its slot leaves the list when it leaves the slot.
fn retire_card(draft: &mut Draft, slot: &Slot) {
    mark_retired(draft, slot);
    if slot.facts.state() == GpuState::Missing {
        draft.remove(draft.now_ms, Record::Slot(slot.clone()));
    }
}

/// Otherwise the node would now have too few GPUs.
fn expect_no_more(draft: &mut Draft, name: &str) {
    let Some(node) = draft.ledger().node(name) else { return };
    let kept = node.slots.iter().filter(|slot| !draft.ledger().is_retired(slot.card));
    let count = kept.count() as u32;
    if node.expected_gpus().is_none_or(|expected| expected > count) {
        draft.put(
            draft.now_ms,
            Record::Declaration(Declaration { gpus: Some(count), ..declaration(draft, name) }),
        );
    }
}

fn retire_node(draft: &mut Draft, node: NodeView, author: &str) {
    let (now_ms, name, state) = (draft.now_ms, node.name.to_owned(), node.state);
    for slot in node.slots() {
        whereabouts::end_stay(draft, node.last_seen_ms().unwrap_or(now_ms), slot);
        mark_retired(draft, slot);
    }
    for record in state.findings.iter().filter(|record| record.counts()) {
        draft.emit(by(author, health::event(EventKind::FindingClosed, node, record, now_ms)));
    }
    let slots = node.slots().cloned().map(Record::Slot);
    let findings = state.findings.iter().map(|record| Record::Finding((**record).clone()));
    let others = [
        state.joined.then(|| Record::Node(Node { name: name.clone(), ..Node::default() })),
        state.stale.then(|| Record::Silence(Silence { node: name.clone(), excused: false })),
        (!state.busy.is_empty())
            .then(|| Record::Busy(Busy { node: name.clone(), places: Vec::new() })),
        state.declaration.as_deref().cloned().map(Record::Declaration),
        state.cordon.is_some().then(|| {
            Record::Cordon(CordonRecord { node: name.clone(), ..CordonRecord::default() })
        }),
    ];
    slots
        .chain(findings)
        .chain(others.into_iter().flatten())
        .for_each(|record| draft.remove(now_ms, record));
    draft.free_name(&name);
    if node.live.is_some() {
        draft.log(&name, Step::Doubt(()));
    }
}
