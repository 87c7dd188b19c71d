//! The ledger's current records, arranged for looking up.

use std::sync::Arc;

use gpuinv_model::{PciAddress, text::natural_order};
use gpuinv_proto::v1::{NodeFacts, OpenclProfile};
use imbl::HashMap;

use super::record::{Card, FaultRecord, Record, Slot, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger {
    pub revision: u64,
    nodes: HashMap<Arc<str>, Arc<NodeState>>,
    /// In natural order.
    names: Arc<Vec<Arc<str>>>,
    cards: HashMap<u64, Arc<Card>>,
    /// Cards by UUID and by serial, in lower case. The GPUs of one board share a serial.
    aliases: HashMap<String, Vec<u64>>,
    profiles: HashMap<u64, Arc<OpenclProfile>>,
    /// Oldest first.
    faults: HashMap<FaultOwner, Arc<Vec<FaultRecord>>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeState {
    pub facts: Arc<NodeFacts>,
    pub stale: bool,
    /// In the order of their addresses.
    pub slots: Vec<Arc<Slot>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FaultOwner {
    Card(u64),
    Node(String),
}

impl FaultRecord {
    pub(super) fn owner(&self) -> FaultOwner {
        self.card.map_or_else(|| FaultOwner::Node(self.node.clone()), FaultOwner::Card)
    }
}

impl NodeState {
    pub(crate) fn slot(&self, name: &str) -> Option<&Arc<Slot>> {
        self.slots.iter().find(|slot| slot.facts.slot == name)
    }
}

impl Ledger {
    pub(crate) fn node(&self, name: &str) -> Option<&Arc<NodeState>> {
        self.nodes.get(name)
    }

    /// In natural order of their names.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, &NodeState)> {
        self.names.iter().filter_map(|name| Some((&**name, &**self.nodes.get(name)?)))
    }

    pub(crate) fn card(&self, id: u64) -> Option<&Arc<Card>> {
        self.cards.get(&id)
    }

    /// The cards with this UUID or serial, in any letter case.
    pub(crate) fn cards_named(&self, alias: &str) -> impl Iterator<Item = &Arc<Card>> {
        self.aliases
            .get(&alias.to_lowercase())
            .into_iter()
            .flatten()
            .filter_map(|&id| self.card(id))
    }

    pub(super) fn next_card_id(&self) -> u64 {
        self.cards.len() as u64 + 1
    }

    pub(crate) fn profile(&self, hash: u64) -> Option<&OpenclProfile> {
        self.profiles.get(&hash).map(|profile| &**profile)
    }

    pub(crate) fn faults(&self, owner: &FaultOwner) -> &[FaultRecord] {
        self.faults.get(owner).map_or(&[], |faults| faults)
    }

    /// Records may come in any order, as they do at the start.
    pub(crate) fn apply(&mut self, version: Version) {
        let kept = !version.removed;
        let Some(record) = version.record else { return };
        match record {
            Record::Node(node) if kept => self.node_mut(&node.name).facts = Arc::new(node.facts),
            Record::Node(node) => {
                self.nodes.remove(node.name.as_str());
                Arc::make_mut(&mut self.names).retain(|name| **name != node.name);
            }
            Record::Slot(slot) => {
                let slots = &mut self.node_mut(&slot.node).slots;
                slots.retain(|other| other.facts.slot != slot.facts.slot);
                slots.extend(kept.then(|| Arc::new(slot)));
                slots.sort_by_cached_key(|slot| {
                    let address = slot.facts.slot.parse::<PciAddress>().ok();
                    (address.is_none(), address, slot.facts.slot.len(), slot.facts.slot.clone())
                });
            }
            Record::Card(card) => self.put_card(card),
            Record::Silence(silence) => self.node_mut(&silence.node).stale = kept,
            Record::Profile(profile) => {
                drop(self.profiles.insert(profile.hash, profile.profile.into()))
            }
            Record::Fault(new) => {
                let faults = Arc::make_mut(self.faults.entry(new.owner()).or_default());
                faults.retain(|old| (&old.node, old.fault.id) != (&new.node, new.fault.id));
                faults.extend(kept.then_some(new));
                faults.sort_by_key(|record| (record.fault.first_time_ms, record.fault.id));
            }
        }
    }

    fn node_mut(&mut self, name: &str) -> &mut NodeState {
        let name = Arc::<str>::from(name);
        if let Err(at) = self.names.binary_search_by(|other| natural_order(other, &name)) {
            Arc::make_mut(&mut self.names).insert(at, Arc::clone(&name));
        }
        Arc::make_mut(self.nodes.entry(name).or_default())
    }

    fn put_card(&mut self, card: Card) {
        let aliases = |card: &Card| -> Vec<_> {
            card.uuid.iter().chain(&card.serial).map(|alias| alias.to_lowercase()).collect()
        };
        for alias in self.cards.get(&card.id).map(|old| aliases(old)).unwrap_or_default() {
            self.aliases.entry(alias.clone()).or_default().retain(|&id| id != card.id);
            if self.aliases.get(&alias).is_some_and(Vec::is_empty) {
                self.aliases.remove(&alias);
            }
        }
        for alias in aliases(&card) {
            let ids = self.aliases.entry(alias).or_default();
            if let Err(at) = ids.binary_search(&card.id) {
                ids.insert(at, card.id);
            }
        }
        self.cards.insert(card.id, Arc::new(card));
    }
}
