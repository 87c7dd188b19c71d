//! Builds the events that describe changes.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Value,
    fields::{Field, Gpu, GpuRow, Node, NodeRow, Origin, Port, PortRow, Subject},
};
use gpuinv_proto::v1::{Event, EventKind, GpuFacts, GpuState, NetworkPort, NodeFacts};

use super::record::{Card, Slot, Stay};

pub(crate) fn node_event(kind: EventKind, node: &str, time_ms: i64, summary: String) -> Event {
    Event { kind: kind.into(), node: node.to_owned(), time_ms, summary, ..Event::default() }
}

pub(crate) fn gpu_event(kind: EventKind, slot: &Slot, time_ms: i64, summary: String) -> Event {
    Event {
        pci: slot.facts.pci.clone(),
        card_id: Some(slot.card),
        uuid: slot.facts.uuid.clone(),
        serial: slot.facts.serial.clone(),
        ..node_event(kind, &slot.node, time_ms, summary)
    }
}

/// A GPU's model, with its serial or UUID.
pub(crate) fn describe(gpu: &GpuFacts) -> String {
    let model = gpu.model.as_deref().or(gpu.pci_id.as_deref()).unwrap_or("a GPU");
    match gpu.serial.as_ref().or(gpu.uuid.as_ref()) {
        Some(name) => format!("{model} ({name})"),
        None => model.to_owned(),
    }
}

/// Whether `old` had no UUID or serial, and had the same PCI id as `new`.
pub(crate) fn could_be_same(old: &GpuFacts, new: &GpuFacts) -> bool {
    old.uuid.is_none() && old.serial.is_none() && old.pci_id == new.pci_id
}

pub(crate) fn replaced(time_ms: i64, old: &Slot, new: &Slot) -> Event {
    let name = |gpu: &GpuFacts| gpu.uuid.clone().or(gpu.serial.clone()).or(gpu.model.clone());
    let summary = format!("{} replaces {}", describe(&new.facts), describe(&old.facts));
    Event {
        old_value: name(&old.facts),
        new_value: name(&new.facts),
        replaced_card_id: Some(old.card),
        ..gpu_event(EventKind::GpuReplaced, new, time_ms, summary)
    }
}

/// `None` for a card that has come back to the slot that it left.
pub(crate) fn moved(card: &Card, from: &Stay, to: &Stay) -> Option<Event> {
    let [old, new] = [from, to].map(|stay| format!("{}/{}", stay.node, stay.slot));
    (old != new).then(|| Event {
        pci: Some(to.slot.clone()).filter(|slot| slot.contains(':')),
        card_id: Some(card.id),
        uuid: card.uuid.clone(),
        serial: card.serial.clone(),
        old_value: Some(old.clone()),
        new_value: Some(new),
        ..node_event(EventKind::GpuMoved, &to.node, to.since_ms, format!("moved here from {old}"))
    })
}

pub(crate) fn diff_node(node: &str, time_ms: i64, old: &NodeFacts, new: &NodeFacts) -> Vec<Event> {
    let event = node_event(EventKind::Changed, node, time_ms, String::new());
    let mut events =
        differences(Node::fields(), &NodeRow::new(node, old), &NodeRow::new(node, new), &event);
    for port in &new.ports {
        let Some(before) = former_port(&old.ports, &new.ports, port) else { continue };
        let rows = [&old.ports[before], port].map(|port| PortRow::new(node, port));
        let changes = differences(Port::fields(), &rows[0], &rows[1], &event);
        events.extend(changes.into_iter().map(|change| Event {
            pci: Some(port.pci.clone()),
            field: Some(format!("port_{}", change.field())),
            summary: format!("{} {}", port.name(), change.summary),
            ..change
        }));
    }
    events
}

/// The position among the `old` ports of one of the `new`. Names change when a card is missing at
/// boot, and addresses when a virtual machine moves, so the name counts only if the address is gone.
pub(crate) fn former_port(
    old: &[NetworkPort],
    new: &[NetworkPort],
    port: &NetworkPort,
) -> Option<usize> {
    let same_place = |a: &NetworkPort, b: &NetworkPort| (&a.pci, a.port) == (&b.pci, b.port);
    let has_moved = |old: &NetworkPort| {
        old.name() == port.name() && !new.iter().any(|other| same_place(old, other))
    };
    old.iter().position(|old| same_place(old, port)).or_else(|| old.iter().position(has_moved))
}

pub(crate) fn diff_labels(
    node: &str,
    time_ms: i64,
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Vec<Event> {
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let changed = |key: &String| {
        let (field, old, new) = (format!("label.{key}"), old.get(key), new.get(key));
        let event = node_event(
            EventKind::Changed,
            node,
            time_ms,
            summary(&field, &old.into(), &new.into()),
        );
        (old != new).then(|| Event {
            field: Some(field),
            old_value: old.cloned(),
            new_value: new.cloned(),
            ..event
        })
    };
    keys.into_iter().filter_map(changed).collect()
}

pub(crate) fn diff_gpu(time_ms: i64, old: &Slot, new: &Slot) -> Vec<Event> {
    let event = gpu_event(EventKind::Changed, new, time_ms, String::new());
    let mut events = differences(
        Gpu::fields(),
        &GpuRow::new("", &old.facts),
        &GpuRow::new("", &new.facts),
        &event,
    );
    // Going missing and coming back have events of their own.
    if [old, new].iter().any(|slot| slot.facts.state() == GpuState::Missing) {
        events.retain(|event| event.field() != "state");
    }
    events
}

/// One event for each fact that changed. A fact that becomes known or unknown has not changed.
fn differences<'a, S: Subject>(
    fields: &[Field<S>],
    old: &S::Row<'a>,
    new: &S::Row<'a>,
    like: &Event,
) -> Vec<Event> {
    let changed = |field: &Field<S>| {
        let (old, new) = (field.value(old), field.value(new));
        (old.is_known() && new.is_known() && old != new).then(|| Event {
            field: Some(field.name().to_owned()),
            summary: summary(field.name(), &old, &new),
            old_value: Some(old.to_string()),
            new_value: Some(new.to_string()),
            ..like.clone()
        })
    };
    fields.iter().filter(|field| field.origin == Origin::Fact).filter_map(changed).collect()
}

fn summary(field: &str, old: &Value, new: &Value) -> String {
    let shown = |value: &Value| {
        Some(value.to_string()).filter(|text| !text.is_empty()).unwrap_or("none".to_owned())
    };
    match field {
        "boot_id" => "rebooted".to_owned(),
        _ => format!("{field}: {} -> {}", shown(old), shown(new)),
    }
}
