//! Moves a node's records to its new name.

use gpuinv_model::{
    limits::check_node_name,
    names::{NodeNames, merge_labels},
    text::truncate,
};
use gpuinv_proto::v1::{Changed, Event, EventKind, GpuState, RenameRequest};

use super::{
    check_texts, expectations::declaration, retirement::remove_node, with_author, write_revision,
};
use crate::{
    error::RequestError,
    ingest::location,
    query::LazyNames,
    state::{
        Draft, events,
        ledger::FaultOwner,
        record::{CordonRecord, Declaration, FaultRecord, Record, Rename, Slot},
        view::NodeView,
    },
};

pub(crate) fn rename(draft: &mut Draft, request: RenameRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author])?;
    let (old, new) = (request.old_name.trim(), request.new_name.trim());
    check_node_name(new).map_err(|rule| {
        RequestError::Invalid(format!("'{}' will not do, since {rule}", truncate(new, 100)))
    })?;
    let fleet = draft.fleet().clone();
    let names = LazyNames::new(&fleet.ledger, None);
    let node = names.resolve(old)?.and_then(|old| fleet.view(old, draft.now_ms));
    let node = node.ok_or_else(|| {
        RequestError::NotFound(format!("'{}' is no known node", truncate(old, 100)))
    })?;
    // The new name may be another spelling of the old one.
    let new = names.resolve(new)?.filter(|known| *known != node.name).unwrap_or(new);
    if new == node.name {
        return Err(RequestError::Invalid(format!("{new} has that name already")));
    }
    if !node.stale {
        return Err(RequestError::Conflict(format!(
            "{} still reports; start its agent under the new name, and wait until the old one is stale",
            node.name
        )));
    }
    if fleet.view(new, draft.now_ms).is_some_and(|other| is_another_machine(node, other)) {
        return Err(RequestError::Conflict(format!(
            "{new} is another machine: it has none of the cards of {0}; `gpuinv retire {0}` if that one is gone",
            node.name
        )));
    }
    Ok(write_revision(draft, |draft, changed| {
        move_node(draft, node, new, &request.author);
        changed.nodes.push(new.to_owned());
    }))
}

/// A card without a UUID or serial is not recognised in another node, and so proves nothing.
fn is_another_machine(old: NodeView, new: NodeView) -> bool {
    let has_been_in_old = |slot: &Slot| {
        old.ledger()
            .card(slot.card)
            .is_some_and(|card| card.stays.iter().any(|stay| stay.node == old.name))
    };
    let is_named = |slot: &Slot| slot.facts.uuid.is_some() || slot.facts.serial.is_some();
    old.slots().any(is_named) && new.slots().any(is_named) && !new.slots().any(has_been_in_old)
}

/// Gives a node what was declared under another spelling of its name before it joined.
pub(crate) fn adopt_declarations(draft: &mut Draft) {
    let fleet = draft.fleet().clone();
    let absent: Vec<_> = fleet.views(draft.now_ms).filter(|node| !node.state.joined).collect();
    if absent.is_empty() {
        return;
    }
    let joined = fleet.ledger.nodes().filter(|(_, node)| node.joined);
    let joined: NodeNames = joined.map(|(name, _)| name).collect();
    let declared: NodeNames = absent.iter().map(|node| node.name).collect();
    for node in absent {
        // A node that was renamed on purpose waits for its agent.
        if fleet.ledger.renames().any(|(_, present)| present == node.name) {
            continue;
        }
        // `gpu01.a` and `gpu01.b` cannot both be `gpu01`.
        if let [name] = joined.candidates(node.name)[..]
            && declared.candidates(name) == [node.name]
        {
            draft.revise(|draft| move_node(draft, node, name, ""));
        }
    }
}

/// Moves a node's records to `new`. Where `new` has a declaration, cordon or slot of its own, that wins.
fn move_node(draft: &mut Draft, node: NodeView, new: &str, author: &str) {
    let (now_ms, before) = (draft.now_ms, draft.ledger().clone());
    let existing = before.node(new).cloned().unwrap_or_default();
    // The cards stay cordoned, under whichever name they come back.
    node.slots().for_each(|slot| location::inherit_cordon(draft, slot));
    remove_node(draft, node, author);
    if node.state.declaration.is_some() || !existing.joined {
        let (old, own) = (
            node.state.declaration.as_deref().cloned().unwrap_or_default(),
            declaration(draft, new),
        );
        let (gpus, vacancies) =
            if own.gpus.is_some() { (own.gpus, own.vacancies) } else { (old.gpus, old.vacancies) };
        let labels = merge_labels(&old.labels, &own.labels);
        draft.put(now_ms, Record::Declaration(Declaration { labels, gpus, vacancies, ..own }));
    }
    if let Some(cordon) = node.state.cordon.as_deref().filter(|_| existing.cordon.is_none()) {
        draft.put(now_ms, Record::Cordon(CordonRecord { node: new.to_owned(), ..cordon.clone() }));
    }
    // A slot that is held for a new card must stay held.
    for cordon in &node.state.slot_cordons {
        draft.put(
            now_ms,
            Record::Cordon(CordonRecord { node: new.to_owned(), ..CordonRecord::clone(cordon) }),
        );
    }
    // The agent reports the other GPUs by itself.
    let is_lost = |slot: &&Slot| {
        slot.facts.state() == GpuState::Missing && existing.slot(&slot.facts.slot).is_none()
    };
    for slot in node.slots().filter(is_lost) {
        draft.put(now_ms, Record::Slot(Slot { node: new.to_owned(), ..slot.clone() }));
    }
    for fault in before.faults(&FaultOwner::Node(node.name.to_owned())) {
        draft.remove(now_ms, Record::Fault(fault.clone()));
        draft.put(now_ms, Record::Fault(FaultRecord { node: new.to_owned(), ..fault.clone() }));
    }
    let earlier = before.renames().filter(|(_, present)| *present == node.name).map(|(old, _)| old);
    for old in earlier.chain([node.name]) {
        let rename = Record::Rename(Rename { old: old.to_owned(), new: new.to_owned() });
        if old == new { draft.remove(now_ms, rename) } else { draft.put(now_ms, rename) }
    }
    let event = Event {
        field: Some("name".to_owned()),
        old_value: Some(node.name.to_owned()),
        new_value: Some(new.to_owned()),
        ..events::node_event(
            EventKind::Changed,
            new,
            now_ms,
            format!("name: {} -> {new}", node.name),
        )
    };
    draft.emit(with_author(author, event));
}
