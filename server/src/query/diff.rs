//! What differs between two states of the inventory, as events.

use gpuinv_proto::v1::{Event, EventKind, GpuState};

use crate::state::{Ledger, events, record::Slot};

/// The events that lead from `old` to `new`, sorted by node. `time_ms` is the time of `new`.
pub(crate) fn diff(old: &Ledger, new: &Ledger, time_ms: i64) -> Vec<Event> {
    let mut events = Vec::new();
    let node_event =
        |kind, name, summary: &str| events::node_event(kind, name, time_ms, summary.to_owned());
    for (name, node) in new.nodes().filter(|(_, node)| node.joined) {
        match old.node(name).filter(|before| before.joined) {
            None => events.push(node_event(EventKind::NodeAdded, name, "has joined")),
            Some(before) => {
                events.extend(events::diff_node(name, time_ms, &before.facts, &node.facts));
                events.extend(events::diff_labels(name, time_ms, &before.labels, &node.labels));
            }
        }
        node.slots.iter().for_each(|slot| events.extend(diff_slot(old, slot, time_ms)));
    }
    for (name, node) in old.nodes().filter(|(_, node)| node.joined) {
        let Some(now) = new.node(name).filter(|now| now.joined) else {
            events.push(node_event(EventKind::Retired, name, "is no longer listed"));
            continue;
        };
        for slot in node.slots.iter().filter(|slot| {
            now.slot(&slot.facts.slot).is_none() && new.slots_of(slot.card).is_empty()
        }) {
            let summary = format!("{} is no longer listed", events::describe(&slot.facts));
            events.push(events::gpu_event(EventKind::Retired, slot, time_ms, summary));
        }
    }
    events.sort_by(|a, b| gpuinv_model::text::natural_order(&a.node, &b.node));
    events
}

fn diff_slot(old: &Ledger, slot: &Slot, time_ms: i64) -> Vec<Event> {
    let is_missing = |slot: &Slot| slot.facts.state() == GpuState::Missing;
    let event = |kind, what: &str| {
        events::gpu_event(kind, slot, time_ms, format!("{} {what}", events::describe(&slot.facts)))
    };
    let in_slot = old.node(&slot.node).and_then(|node| node.slot(&slot.facts.slot));
    let same = in_slot.filter(|before| before.card == slot.card);
    let before = same.or(old.slots_of(slot.card).first().copied());
    let mut events = Vec::new();
    if let Some(displaced) = in_slot
        && same.is_none()
    {
        events.push(events::replaced(time_ms, displaced, slot));
    }
    match before {
        Some(before) if same.is_none() => {
            let (from, to) = (before.place(), slot.place());
            events.push(Event {
                old_value: Some(from.clone()),
                new_value: Some(to),
                ..event(EventKind::GpuMoved, &format!("moved here from {from}"))
            });
        }
        Some(before) if is_missing(before) && !is_missing(slot) => {
            events.push(event(EventKind::GpuReturned, "is back"))
        }
        None if in_slot.is_none() => events.push(event(EventKind::GpuAdded, "is new")),
        _ => {}
    }
    if is_missing(slot) && !same.is_some_and(|before| is_missing(before)) {
        events.push(event(EventKind::GpuMissing, "is gone"));
    }
    events.extend(before.into_iter().flat_map(|before| events::diff_gpu(time_ms, before, slot)));
    events
}
