//! Compares a node's inventory with the ledger, and records the differences.

use gpuinv_model::{limits::GPUS_PER_NODE, text::counted, topology::links_up};
use gpuinv_proto::v1::{EventKind, GpuFacts, GpuState, Inventory, NodeFacts};

use super::{identity, last_known, location, ports};
use crate::{
    assets::waiting,
    series::Layout,
    state::{
        Draft, NodeState, events,
        journal::Step,
        record::{Card, Declaration, Node, PortHistory, Profile, Record, Slot},
    },
};

pub(crate) fn ingest(draft: &mut Draft, node: &str, time_ms: i64, mut inventory: Inventory) {
    for (hash, profile) in std::mem::take(&mut inventory.opencl_profiles) {
        if draft.ledger().profile(hash).is_none() {
            draft.put(time_ms, Record::Profile(Profile { hash, profile }));
        }
    }
    let before = draft.ledger().node(node).cloned().unwrap_or_default();
    let mut facts = inventory.node.clone().unwrap_or_default();
    let ports = ports::follow(&mut facts, &before, time_ms);
    let has_rebooted = before.joined && before.facts.boot_id != facts.boot_id;
    let mut update = Update { draft, node, facts: &facts, time_ms, has_rebooted };
    update.record_node(&before, ports, inventory.gpus.len());

    let recognised = identity::recognise(update.draft.ledger(), node, &inventory.gpus);
    let is_absent = |slot: &&Slot| inventory.gpus.iter().all(|gpu| gpu.slot != slot.facts.slot);
    let mut absent: Vec<_> = before.slots.iter().map(|slot| &**slot).filter(is_absent).collect();
    let has_kept_a_card = before.slots.iter().any(|slot| recognised.contains(&Some(slot.card)));
    let mut cards = Vec::new();
    for (gpu, &card) in inventory.gpus.iter().zip(&recognised) {
        // A cloud machine gets its new card at a new address.
        let is_new =
            before.slot(&gpu.slot).is_none() && card.is_none_or(|id| before.slot_of(id).is_none());
        let is_replaced = |old: &&Slot| {
            !recognised.contains(&Some(old.card))
                && (old.facts.pci_id == gpu.pci_id || !has_kept_a_card)
                && last_known::unreported(&old.facts, &facts).state() == GpuState::Missing
        };
        let replaced =
            absent.iter().position(is_replaced).filter(|_| is_new).map(|at| absent.remove(at));
        if let Some(card) =
            card.filter(|&card| has_been_elsewhere(update.draft, node, &gpu.slot, card))
        {
            update.draft.log(node, Step::ReturnedCard(card));
        }
        cards.push(update.record_gpu(gpu.clone(), card, replaced));
    }
    for old in &absent {
        if let Some(at) = cards.iter().position(|&card| card == old.card)
            && before.slot(&inventory.gpus[at].slot).is_none()
        {
            location::move_slot_cordon(update.draft, old, &inventory.gpus[at].slot);
        }
    }
    for (count, slot) in absent.into_iter().enumerate() {
        update.record_absence(slot, count < GPUS_PER_NODE);
    }

    update.fill_vacancies();

    let layout = Layout::new(&inventory, &cards);
    let open = draft.live().node(node).map(|live| &live.open);
    if open.is_none_or(|open| *open.layout != layout) {
        if open.is_some_and(|open| open.ticks > 0) {
            draft.seal(node);
        }
        draft.log(node, Step::Layout(layout));
    }
    draft.log(node, Step::Inventory(inventory.hash));
}

/// Whether a card has come to another slot since its last tick in this one. A machine that gets its old
/// name back is such a case.
fn has_been_elsewhere(draft: &Draft, node: &str, slot: &str, card: u64) -> bool {
    let derived = draft.live().node(node).and_then(|live| live.derived(slot));
    let Some(last_ms) = derived.filter(|it| it.card == card).and_then(|it| it.last_ms) else {
        return false;
    };
    let mut stays = draft.ledger().card(card).into_iter().flat_map(|card| &card.stays);
    stays.any(|stay| stay.since_ms >= last_ms && (stay.node != node || stay.slot != slot))
}

struct Update<'a> {
    draft: &'a mut Draft,
    node: &'a str,
    facts: &'a NodeFacts,
    time_ms: i64,
    has_rebooted: bool,
}

impl Update<'_> {
    fn record_node(&mut self, before: &NodeState, ports: Vec<PortHistory>, gpu_count: usize) {
        let (name, time_ms) = (self.node, self.time_ms);
        let events = if !before.joined {
            let summary = format!("joined with {}", counted(gpu_count, "GPU"));
            vec![events::node_event(EventKind::NodeAdded, name, time_ms, summary)]
        } else if *before.facts == *self.facts {
            return;
        } else {
            let labels =
                events::diff_labels(name, time_ms, &before.facts.labels, &self.facts.labels);
            [events::diff_node(name, time_ms, &before.facts, self.facts), labels].concat()
        };
        events.into_iter().for_each(|event| self.draft.emit(event));
        let node = Node {
            name: name.to_owned(),
            facts: self.facts.clone(),
            changed_ms: time_ms,
            ports,
            booted_ms: if self.has_rebooted { time_ms } else { before.booted_ms },
        };
        self.draft.put(time_ms, Record::Node(node));
        waiting::label_new_node(self.draft, name, before, self.facts);
    }

    /// Returns the GPU's card. `replaced` is a vanished GPU at another address, whose place it takes.
    fn record_gpu(&mut self, facts: GpuFacts, card: Option<u64>, replaced: Option<&Slot>) -> u64 {
        let ledger = self.draft.ledger();
        let occupant = ledger.node(self.node).and_then(|node| node.slot(&facts.slot)).cloned();
        let id = card.unwrap_or_else(|| ledger.next_card_id());
        let known = ledger.card(id).cloned();
        let same = occupant.as_deref().filter(|slot| slot.card == id);
        let mut slot = match same {
            Some(before) => {
                let facts = last_known::fill_in(facts, &before.facts, self.has_rebooted);
                Slot { facts, ..before.clone() }
            }
            None => Slot { node: self.node.to_owned(), card: id, facts, ..Slot::default() },
        };
        let fabric = |slot: &Slot| slot.facts.fabric.as_ref().map(|fabric| fabric.state);
        if fabric(&slot) != same.filter(|_| !self.has_rebooted).and_then(fabric) {
            slot.fabric_changed_ms = self.time_ms;
        }
        self.record_identifiers(&slot);
        match same {
            Some(before) => location::record_presence(self.draft, self.time_ms, before, &slot),
            None => location::record_arrival(
                self.draft,
                self.time_ms,
                &slot,
                occupant.as_deref().or(replaced),
            ),
        }
        if let Some(old) = replaced {
            location::move_slot_cordon(self.draft, old, &slot.facts.slot);
            self.draft.remove(self.time_ms, Record::Slot(old.clone()));
        }
        self.put_slot(same, slot);
        waiting::label_new_card(self.draft, id, known.as_deref());
        id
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
