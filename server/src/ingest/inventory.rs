//! Compares a node's inventory with the ledger, and records the differences.

use gpuinv_model::{limits::GPUS_PER_NODE, text::counted, topology::links_up};
use gpuinv_proto::v1::{EventKind, GpuFacts, GpuState, Inventory, NodeFacts};

use super::{identity, last_known, location};
use crate::{
    series::{Layout, SlotCard},
    state::{
        Draft, events,
        journal::Step,
        record::{Card, Declaration, Node, Profile, Record, Slot},
    },
};

pub(crate) fn ingest(draft: &mut Draft, node: &str, time_ms: i64, inventory: Inventory) {
    for (hash, profile) in inventory.opencl_profiles {
        if draft.ledger().profile(hash).is_none() {
            draft.put(time_ms, Record::Profile(Profile { hash, profile }));
        }
    }
    let facts = inventory.node.unwrap_or_default();
    let slots_before =
        draft.ledger().node(node).map(|state| state.slots.clone()).unwrap_or_default();
    let mut update = Update { draft, node, facts: &facts, time_ms };
    update.record_node(inventory.gpus.len());

    let cards = identity::recognise(update.draft.ledger(), node, &inventory.gpus);
    let gpus: Vec<_> = inventory
        .gpus
        .into_iter()
        .zip(cards)
        .map(|(gpu, card)| update.record_gpu(gpu, card))
        .collect();
    let absent = slots_before
        .iter()
        .filter(|slot| gpus.iter().all(|slot_card| slot_card.slot != slot.facts.slot));
    for (count, slot) in absent.enumerate() {
        update.record_absence(slot, count < GPUS_PER_NODE);
    }

    update.fill_vacancies();

    let layout = Layout { id: inventory.layout, gpus, metrics: inventory.metrics };
    let open = draft.live().node(node).map(|live| &live.open);
    if open.is_none_or(|open| *open.layout != layout) {
        if open.is_some_and(|open| open.ticks > 0) {
            draft.seal(node);
        }
        draft.log(node, Step::Layout(layout));
    }
    draft.log(node, Step::Inventory(inventory.hash));
}

struct Update<'a> {
    draft: &'a mut Draft,
    node: &'a str,
    facts: &'a NodeFacts,
    time_ms: i64,
}

impl Update<'_> {
    fn record_node(&mut self, gpu_count: usize) {
        let events = match self.draft.ledger().node(self.node).filter(|node| node.joined) {
            Some(before) if *before.facts == *self.facts => return,
            Some(before) => [
                events::diff_node(self.node, self.time_ms, &before.facts, self.facts),
                events::diff_labels(
                    self.node,
                    self.time_ms,
                    &before.facts.labels,
                    &self.facts.labels,
                ),
            ]
            .concat(),
            None => {
                let summary = format!("joined with {}", counted(gpu_count, "GPU"));
                vec![events::node_event(EventKind::NodeAdded, self.node, self.time_ms, summary)]
            }
        };
        events.into_iter().for_each(|event| self.draft.emit(event));
        let node = Node {
            name: self.node.to_owned(),
            facts: self.facts.clone(),
            changed_ms: self.time_ms,
        };
        self.draft.put(self.time_ms, Record::Node(node));
    }

    fn record_gpu(&mut self, facts: GpuFacts, card: Option<u64>) -> SlotCard {
        let ledger = self.draft.ledger();
        let occupant = ledger.node(self.node).and_then(|node| node.slot(&facts.slot)).cloned();
        let id = card.unwrap_or_else(|| ledger.next_card_id());
        let same = occupant.as_deref().filter(|slot| slot.card == id);
        let slot = match same {
            Some(before) => {
                Slot { facts: last_known::fill_in(facts, &before.facts), ..before.clone() }
            }
            None => Slot { node: self.node.to_owned(), card: id, facts, ..Slot::default() },
        };
        let slot_card = SlotCard { slot: slot.facts.slot.clone(), card: id };
        self.record_identifiers(&slot);
        match same {
            Some(before) => {
                location::record_presence(self.draft, self.time_ms, before, &slot);
                self.put_slot(Some(before), slot);
            }
            None => {
                location::record_arrival(self.draft, self.time_ms, &slot, occupant.as_deref());
                self.put_slot(None, slot);
            }
        }
        slot_card
    }

    /// Raises the expected number of GPUs again when a retired card is replaced.
    fn fill_vacancies(&mut self) {
        let Some(node) = self.draft.ledger().node(self.node) else { return };
        let Some(old) = node.declaration.as_deref() else { return };
        let filled =
            self.draft.ledger().gpus_in_service(node).saturating_sub(old.gpus()).min(old.vacancies);
        if filled > 0 {
            let new = Declaration {
                gpus: Some(old.gpus() + filled),
                vacancies: old.vacancies - filled,
                ..old.clone()
            };
            self.draft.put(self.time_ms, Record::Declaration(new));
        }
    }

    fn record_identifiers(&mut self, slot: &Slot) {
        let known = self.draft.ledger().card(slot.card).map(|card| Card::clone(card));
        let mut card = known.clone().unwrap_or(Card {
            id: slot.card,
            simulated: self.facts.simulated,
            ..Card::default()
        });
        card.uuid = slot.facts.uuid.clone().or(card.uuid);
        card.serial = slot.facts.serial.clone().or(card.serial);
        card.pci_id = slot.facts.pci_id.clone().or(card.pci_id);
        if known.as_ref() != Some(&card) {
            self.draft.put(self.time_ms, Record::Card(card));
        }
    }

    fn record_absence(&mut self, before: &Slot, has_room: bool) {
        let slot =
            Slot { facts: last_known::unreported(&before.facts, self.facts), ..before.clone() };
        let missing = slot.facts.state() == GpuState::Missing;
        if missing && location::record_departure(self.draft, self.time_ms, before) || !has_room {
            return self.draft.remove(self.time_ms, Record::Slot(slot));
        }
        if missing && before.facts.state() != GpuState::Missing {
            let summary = format!("{} is gone", events::describe(&slot.facts));
            self.draft.emit(events::gpu_event(EventKind::GpuMissing, &slot, self.time_ms, summary));
        }
        self.put_slot(Some(before), slot);
    }

    fn put_slot(&mut self, before: Option<&Slot>, slot: Slot) {
        if before == Some(&slot) {
            return;
        }
        for event in before.iter().flat_map(|before| events::diff_gpu(self.time_ms, before, &slot))
        {
            self.draft.emit(event);
        }
        let max_links = slot.max_links.max(links_up(&slot.facts));
        self.draft
            .put(self.time_ms, Record::Slot(Slot { changed_ms: self.time_ms, max_links, ..slot }));
    }
}
