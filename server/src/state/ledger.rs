//! The ledger's current records, arranged for looking up.

use std::{collections::BTreeMap, sync::Arc};

use gpuinv_model::{
    PciAddress,
    names::{self, Labels, NodeNames},
    text::natural_order,
};
use gpuinv_proto::v1::{Cordon, NodeFacts, OpenclProfile};
use imbl::{OrdSet, Vector};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Map, Set,
    availability::Availability,
    record::{
        BusyGpu, Card, CordonRecord, Declaration, FaultRecord, FindingRecord, Lease, Record, Slot,
        Version,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger {
    pub revision: u64,
    nodes: Map<Arc<str>, Arc<NodeState>>,
    /// The same nodes, in natural order.
    in_order: Vector<(Arc<str>, Arc<NodeState>)>,
    cards: Map<u64, Arc<Card>>,
    retired_cards: Set<u64>,
    /// The hash of each UUID and serial, with its card. The GPUs of one board share a serial.
    aliases: OrdSet<(u64, u64)>,
    profiles: Map<u64, Arc<OpenclProfile>>,
    /// Oldest first.
    faults: Map<FaultOwner, Arc<Vec<FaultRecord>>>,
    card_cordons: Map<u64, Arc<CordonRecord>>,
    card_labels: Map<u64, Arc<Labels>>,
    /// The present name of each node that had another.
    renames: Map<String, String>,
    leases: Map<String, Arc<Lease>>,
    /// Sorted ids of the leases on each card that has any.
    leases_by_card: Map<u64, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeState {
    /// Its agent has reported. A node that has not is only declared.
    pub joined: bool,
    pub facts: Arc<NodeFacts>,
    pub changed_ms: i64,
    pub stale: bool,
    /// It is stale, and that is no event or finding yet.
    pub excused: bool,
    pub declaration: Option<Arc<Declaration>>,
    /// The agent's, overridden by the declared ones.
    pub labels: Arc<BTreeMap<String, String>>,
    pub cordon: Option<Arc<CordonRecord>>,
    pub findings: Vec<Arc<FindingRecord>>,
    pub busy: Vec<BusyGpu>,
    /// In the order of their addresses.
    pub slots: Vec<Arc<Slot>>,
    /// For each slot, so that a search of the fleet need not read them.
    pub(crate) availabilities: Vec<Availability>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FaultOwner {
    Card(u64),
    Node(String),
}

impl Card {
    fn aliases(&self) -> impl Iterator<Item = String> {
        self.uuid.iter().chain(&self.serial).map(|alias| alias.to_lowercase())
    }
}

impl FaultRecord {
    pub(crate) fn owner(&self) -> FaultOwner {
        self.card.map_or_else(|| FaultOwner::Node(self.node.clone()), FaultOwner::Card)
    }
}

impl NodeState {
    pub(crate) fn slot(&self, name: &str) -> Option<&Arc<Slot>> {
        self.slots.iter().find(|slot| slot.facts.slot == name)
    }

    pub(crate) fn slot_of(&self, card: u64) -> Option<&Arc<Slot>> {
        self.slots.iter().find(|slot| slot.card == card)
    }

    pub(crate) fn expected_gpus(&self) -> Option<u32> {
        self.declaration.as_ref()?.gpus
    }

    fn merge_labels(&mut self) {
        self.labels = Arc::new(match &self.declaration {
            Some(declaration) => names::merge_labels(&self.facts.labels, &declaration.labels),
            None => self.facts.labels.clone(),
        });
    }
}

impl Ledger {
    pub(crate) fn node(&self, name: &str) -> Option<&Arc<NodeState>> {
        self.nodes.get(name)
    }

    /// In natural order of their names.
    pub(crate) fn nodes(&self) -> impl ExactSizeIterator<Item = (&str, &NodeState)> {
        self.in_order.iter().map(|(name, node)| (&**name, &**node))
    }

    pub(crate) fn node_names(&self) -> NodeNames<'_> {
        self.nodes().map(|(name, _)| name).collect()
    }

    /// Each former name with the present one. A name that is in use again is another node's.
    pub(crate) fn renames(&self) -> impl Iterator<Item = (&str, &str)> {
        let renames = self.renames.iter().filter(|(old, _)| self.node(old).is_none());
        renames.map(|(old, new)| (old.as_str(), new.as_str()))
    }

    pub(crate) fn present_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.renames.get(name).filter(|_| self.node(name).is_none()).map_or(name, String::as_str)
    }

    pub(crate) fn card_labels(&self, card: u64) -> Option<&Labels> {
        self.card_labels.get(&card).map(|labels| &**labels)
    }

    pub(crate) fn all_card_labels(&self) -> impl Iterator<Item = &Labels> {
        self.card_labels.values().map(|labels| &**labels)
    }

    pub(crate) fn card(&self, id: u64) -> Option<&Arc<Card>> {
        self.cards.get(&id)
    }

    /// Missing ones count, and retired ones do not.
    pub(crate) fn gpus_in_service(&self, node: &NodeState) -> u32 {
        node.slots.iter().filter(|slot| !self.is_retired(slot.card)).count() as u32
    }

    pub(crate) fn is_retired(&self, card: u64) -> bool {
        self.retired_cards.contains(&card)
    }

    /// The cards with this UUID or serial, in any letter case.
    pub(crate) fn cards_named(&self, alias: &str) -> impl Iterator<Item = &Arc<Card>> {
        let alias = alias.to_lowercase();
        let hash = xxh3_64(alias.as_bytes());
        let hashed_alike = self.aliases.range((hash, 0)..=(hash, u64::MAX));
        let cards = hashed_alike.filter_map(|&(_, id)| self.card(id));
        cards.filter(move |card| card.aliases().any(|other| other == alias))
    }

    pub(crate) fn next_card_id(&self) -> u64 {
        self.cards.len() as u64 + 1
    }

    pub(crate) fn profile(&self, hash: u64) -> Option<&OpenclProfile> {
        self.profiles.get(&hash).map(|profile| &**profile)
    }

    pub(crate) fn profiles(&self) -> impl Iterator<Item = &OpenclProfile> {
        self.profiles.values().map(|profile| &**profile)
    }

    /// The slots that hold a card, or miss it, the last that it came to first.
    pub(crate) fn slots_of(&self, card: u64) -> Vec<&Arc<Slot>> {
        let mut slots = Vec::new();
        for stay in self.card(card).iter().flat_map(|card| card.stays.iter().rev()) {
            let slot = self.node(&stay.node).and_then(|node| node.slot(&stay.slot));
            slots.extend(slot.filter(|slot| slot.card == card && !slots.contains(slot)));
        }
        slots
    }

    pub(crate) fn card_cordon(&self, card: u64) -> Option<&Cordon> {
        self.card_cordons.get(&card).map(|record| &record.cordon)
    }

    pub(crate) fn card_cordons(&self) -> impl Iterator<Item = (u64, &CordonRecord)> {
        self.card_cordons.iter().map(|(&card, cordon)| (card, &**cordon))
    }

    pub(crate) fn lease(&self, id: &str) -> Option<&Arc<Lease>> {
        self.leases.get(id)
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.leases.values()
    }

    pub(crate) fn leases_on(&self, card: u64) -> &[String] {
        self.leases_by_card.get(&card).map_or(&[], |ids| ids)
    }

    pub(crate) fn faults(&self, owner: &FaultOwner) -> &[FaultRecord] {
        self.faults.get(owner).map_or(&[], |faults| faults)
    }

    /// Records may come in any order, as they do at the start, and an earlier version undoes a later one.
    pub(crate) fn apply(&mut self, version: Version) {
        let kept = !version.removed;
        let Some(record) = version.record else { return };
        match record {
            Record::Node(record) => self.change_node(&record.name, |node| {
                (node.facts, node.changed_ms) = if kept {
                    (tight(&record.facts), record.changed_ms)
                } else {
                    Default::default()
                };
                node.joined = kept;
                node.merge_labels();
            }),
            Record::Slot(slot) => self.change_node(&slot.node.clone(), |node| {
                node.slots.retain(|other| other.facts.slot != slot.facts.slot);
                node.slots.extend(kept.then(|| tight(&slot)));
                node.slots.sort_by_cached_key(|slot| {
                    let address = slot.facts.slot.parse::<PciAddress>().ok();
                    (address.is_none(), address, slot.facts.slot.len(), slot.facts.slot.clone())
                });
            }),
            Record::Card(card) => self.change_card(card, kept),
            Record::Stale(silence) => self.change_node(&silence.node, |node| {
                node.stale = kept;
                node.excused = kept && silence.excused;
            }),
            Record::Profile(profile) => {
                drop(self.profiles.insert(profile.hash, profile.profile.into()))
            }
            Record::Fault(new) => {
                let faults = Arc::make_mut(self.faults.entry(new.owner()).or_default());
                faults.retain(|old| (&old.node, old.fault.id) != (&new.node, new.fault.id));
                faults.extend(kept.then_some(new));
                faults.sort_by_key(|record| (record.fault.first_time_ms, record.fault.id));
            }
            Record::Declaration(declaration) => {
                self.change_node(&declaration.node.clone(), |node| {
                    node.declaration = kept.then(|| declaration.into());
                    node.merge_labels();
                })
            }
            Record::Finding(new) => self.change_node(&new.finding.node.clone(), |node| {
                node.findings.retain(|old| old.identity() != new.identity());
                node.findings.extend(kept.then(|| new.into()));
                node.findings.sort_by(|a, b| a.identity().cmp(&b.identity()));
            }),
            Record::Cordon(record) => match (record.card, kept.then(|| Arc::new(record.clone()))) {
                (Some(card), Some(cordon)) => drop(self.card_cordons.insert(card, cordon)),
                (Some(card), None) => drop(self.card_cordons.remove(&card)),
                (None, cordon) => self.change_node(&record.node, |node| node.cordon = cordon),
            },
            Record::Lease(lease) => {
                lease.holds.iter().for_each(|hold| self.note_lease(hold.card, &lease.id, kept));
                self.leases.remove(&lease.id);
                self.leases.extend(kept.then(|| (lease.id.clone(), Arc::new(lease))));
            }
            Record::CardLabels(record) if kept => {
                drop(self.card_labels.insert(record.card, record.labels.into()))
            }
            Record::CardLabels(record) => drop(self.card_labels.remove(&record.card)),
            Record::Rename(rename) if kept => drop(self.renames.insert(rename.old, rename.new)),
            Record::Rename(rename) => drop(self.renames.remove(&rename.old)),
            Record::Busy(busy) => self.change_node(&busy.node, |node| {
                node.busy = if kept { busy.places } else { Vec::new() }
            }),
        }
    }

    /// A node exists while any record speaks of it.
    fn change_node(&mut self, name: &str, change: impl FnOnce(&mut NodeState)) {
        let name = Arc::<str>::from(name);
        let mut node = self.nodes.remove(&name).map(Arc::unwrap_or_clone).unwrap_or_default();
        change(&mut node);
        node.availabilities =
            node.slots.iter().map(|slot| node.compute_availability(slot)).collect();
        let entry = (node.joined || node != NodeState::default())
            .then(|| (Arc::clone(&name), Arc::new(node)));
        self.nodes.extend(entry.clone());
        match (self.in_order.binary_search_by(|(other, _)| natural_order(other, &name)), entry) {
            (Ok(at), Some(entry)) => drop(self.in_order.set(at, entry)),
            (Ok(at), None) => drop(self.in_order.remove(at)),
            (Err(at), Some(entry)) => self.in_order.insert(at, entry),
            (Err(_), None) => {}
        }
    }

    /// No list is left empty.
    fn note_lease(&mut self, card: u64, id: &str, kept: bool) {
        let mut ids = self.leases_by_card.remove(&card).unwrap_or_default();
        ids.retain(|other| other != id);
        ids.extend(kept.then(|| id.to_owned()));
        ids.sort();
        self.leases_by_card.extend((!ids.is_empty()).then_some((card, ids)));
    }

    fn change_card(&mut self, card: Card, kept: bool) {
        let old = self.cards.remove(&card.id);
        let entry = |alias: String| (xxh3_64(alias.as_bytes()), card.id);
        for alias in old.iter().flat_map(|old| old.aliases()) {
            self.aliases.remove(&entry(alias));
        }
        self.aliases.extend(card.aliases().filter(|_| kept).map(entry));
        self.retired_cards.remove(&card.id);
        self.retired_cards.extend((kept && card.retired).then_some(card.id));
        self.cards.extend(kept.then(|| (card.id, tight(&card))));
    }
}

/// A copy has none of the spare room that decoding leaves in each list.
fn tight<T: Clone>(record: &T) -> Arc<T> {
    Arc::new(record.clone())
}
