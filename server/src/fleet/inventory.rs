//! Compares a node's account of itself with the ledger, and writes down what differs.

use std::sync::Arc;

use gpuinv_model::text::counted;
use gpuinv_proto::v1::{EventKind, GpuFacts, GpuState, Inventory, NodeFacts};

use super::{
    Draft, changes, identity,
    live::Step,
    memory,
    record::{Card, Node, Profile, Record, Slot, Stay},
};
use crate::series::{Layout, Seat};

pub(super) fn take(draft: &mut Draft, node: &str, time_ms: i64, inventory: Inventory) {
    for (hash, profile) in inventory.opencl_profiles {
        if draft.ledger().profile(hash).is_none() {
            draft.put(time_ms, Record::Profile(Profile { hash, profile }));
        }
    }
    let facts = inventory.node.unwrap_or_default();
    let slots_before =
        draft.ledger().node(node).map(|state| state.slots.clone()).unwrap_or_default();
    let mut intake = Intake { draft, node, time_ms };
    intake.take_node(&facts, inventory.gpus.len());

    let cards = identity::recognise(intake.draft.ledger(), node, &inventory.gpus);
    let seats: Vec<_> = inventory
        .gpus
        .into_iter()
        .zip(cards)
        .map(|(gpu, card)| intake.take_gpu(gpu, card))
        .collect();
    for slot in
        slots_before.iter().filter(|slot| seats.iter().all(|seat| seat.slot != slot.facts.slot))
    {
        intake.take_absence(slot, &facts);
    }

    let layout = Layout { id: inventory.layout, gpus: seats, metrics: inventory.metrics };
    let open = draft.live().node(node).map(|live| &live.open);
    if open.is_none_or(|open| open.layout != layout) {
        if open.is_some_and(|open| open.ticks > 0) {
            draft.seal(node);
        }
        draft.log(node, Step::Layout(layout));
    }
    draft.log(node, Step::Inventory(inventory.hash));
}

struct Intake<'a> {
    draft: &'a mut Draft,
    node: &'a str,
    time_ms: i64,
}

impl Intake<'_> {
    fn take_node(&mut self, facts: &NodeFacts, gpu_count: usize) {
        let events = match self.draft.ledger().node(self.node) {
            Some(before) if *before.facts == *facts => return,
            Some(before) => changes::of_node(self.node, self.time_ms, &before.facts, facts),
            None => {
                let summary = format!("joined with {}", counted(gpu_count, "GPU"));
                vec![changes::node_event(EventKind::NodeAdded, self.node, self.time_ms, summary)]
            }
        };
        events.into_iter().for_each(|event| self.draft.emit(event));
        self.draft.put(
            self.time_ms,
            Record::Node(Node { name: self.node.to_owned(), facts: facts.clone() }),
        );
    }

    fn take_gpu(&mut self, facts: GpuFacts, card: Option<u64>) -> Seat {
        let ledger = self.draft.ledger();
        let seated = ledger.node(self.node).and_then(|node| node.slot(&facts.slot)).cloned();
        let id = card.unwrap_or_else(|| ledger.next_card_id());
        let known = ledger.card(id).map(|card| Card::clone(card));
        let (same, displaced) = match seated {
            Some(slot) if slot.card == id => (Some(slot), None),
            other => (None, other),
        };
        let facts = same.iter().fold(facts, |facts, before| memory::fill_in(facts, &before.facts));
        let slot = Slot { node: self.node.to_owned(), card: id, facts };

        let mut card = known.clone().unwrap_or(Card { id, ..Card::default() });
        card.uuid = slot.facts.uuid.clone().or(card.uuid);
        card.serial = slot.facts.serial.clone().or(card.serial);
        card.pci_id = slot.facts.pci_id.clone().or(card.pci_id);
        card.model = slot.facts.model.clone().or(card.model);
        match &same {
            Some(before) => self.stayed(before, &slot),
            None => self.arrived(&mut card, &slot, displaced.as_deref()),
        }
        if known.as_ref() != Some(&card) {
            self.draft.put(self.time_ms, Record::Card(card));
        }
        let seat = Seat { slot: slot.facts.slot.clone(), card: id };
        if same.as_deref() != Some(&slot) {
            self.draft.put(self.time_ms, Record::Slot(slot));
        }
        seat
    }

    fn stayed(&mut self, before: &Slot, slot: &Slot) {
        if before.facts.state() == GpuState::Missing {
            self.draft.emit(changes::gpu_event(
                EventKind::GpuReturned,
                slot,
                self.time_ms,
                "is back".to_owned(),
            ));
        }
        changes::of_gpu(self.time_ms, before, slot)
            .into_iter()
            .for_each(|event| self.draft.emit(event));
    }

    fn arrived(&mut self, card: &mut Card, slot: &Slot, displaced: Option<&Slot>) {
        // A backlog can tell of a stay that ended before one that is already known.
        let at = card.stays.partition_point(|stay| stay.since_ms <= self.time_ms);
        let stay =
            Stay { node: slot.node.clone(), slot: slot.facts.slot.clone(), since_ms: self.time_ms };
        card.stays.insert(at, stay);
        let neighbours = card.stays.windows(2).nth(at.saturating_sub(1));
        let moved = neighbours.and_then(|pair| changes::moved(card, &pair[0], &pair[1]));
        // A card without names in this slot may well have been this one.
        let replaced = displaced.filter(|old| !changes::could_be_same(&old.facts, &slot.facts));
        let replaced = replaced.map(|old| changes::replaced(self.time_ms, old, slot));
        let events: Vec<_> = replaced.into_iter().chain(moved).collect();
        if events.is_empty() {
            let summary = format!("found {}", changes::describe(&slot.facts));
            self.draft.emit(changes::gpu_event(EventKind::GpuAdded, slot, self.time_ms, summary));
        }
        events.into_iter().for_each(|event| self.draft.emit(event));
        self.vacate_former_slots(card);
    }

    /// A card that has turned up elsewhere is no longer missing where it was.
    fn vacate_former_slots(&mut self, card: &Card) {
        for stay in card.stays.iter().filter(|stay| !card.lives_in(&stay.node, &stay.slot)) {
            let former =
                self.draft.ledger().node(&stay.node).and_then(|node| node.slot(&stay.slot));
            let empty =
                |slot: &&Arc<Slot>| slot.card == card.id && slot.facts.state() == GpuState::Missing;
            if let Some(slot) = former.filter(empty) {
                self.draft.remove(self.time_ms, Record::Slot(Slot::clone(slot)));
            }
        }
    }

    fn take_absence(&mut self, before: &Slot, node: &NodeFacts) {
        let slot = Slot { facts: memory::unreported(&before.facts, node), ..before.clone() };
        let missing = slot.facts.state() == GpuState::Missing;
        let card = self.draft.ledger().card(slot.card);
        if missing && card.is_some_and(|card| !card.lives_in(self.node, &slot.facts.slot)) {
            return self.draft.remove(self.time_ms, Record::Slot(slot));
        }
        if slot == *before {
            return;
        }
        if missing {
            let summary = format!("{} is gone", changes::describe(&slot.facts));
            self.draft.emit(changes::gpu_event(
                EventKind::GpuMissing,
                &slot,
                self.time_ms,
                summary,
            ));
        }
        changes::of_gpu(self.time_ms, before, &slot)
            .into_iter()
            .for_each(|event| self.draft.emit(event));
        self.draft.put(self.time_ms, Record::Slot(slot));
    }
}
