//! The current version of every ledger record, indexed for lookup.

use std::sync::Arc;

use gpuinv_model::{
    Obstacles, PciAddress,
    names::{Labels, NodeNames},
    text::natural_order,
};
use gpuinv_proto::v1::{Cordon, Obstacle, OpenclProfile, SiteRule};
use imbl::{OrdMap, OrdSet, Vector};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Map, Set,
    availability::{Availability, collect_obstacles},
    node::NodeState,
    record::{Card, CardDiag, CordonRecord, FaultRecord, Lease, Node, Record, Slot, Version},
    stored::WaitingBucket,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger {
    pub revision: u64,
    nodes: Map<Arc<str>, Arc<NodeState>>,
    /// The same nodes, in natural order.
    in_order: Vector<(Arc<str>, Arc<NodeState>)>,
    cards: Map<u64, Arc<Card>>,
    retired_cards: Set<u64>,
    /// The cards that have been in more than one node. Only those can be in two at once.
    moved_cards: Set<u64>,
    /// The nodes that are in a gap between ticks. Only a past ledger has any.
    gaps: Set<String>,
    /// The hash of each UUID and serial, with its card. The GPUs of one board share a serial.
    aliases: OrdSet<(u64, u64)>,
    profiles: Map<u64, Arc<OpenclProfile>>,
    /// The recent faults of each card or node, oldest first.
    faults: Map<FaultOwner, Arc<Vec<FaultRecord>>>,
    card_cordons: Map<u64, Arc<CordonRecord>>,
    card_labels: Map<u64, Arc<Labels>>,
    waiting_buckets: Map<u32, Arc<WaitingBucket>>,
    card_diags: Map<u64, Arc<CardDiag>>,
    /// The current name of each renamed node, by its former name.
    renames: Map<String, String>,
    leases: Map<String, Arc<Lease>>,
    /// Sorted ids of the leases on each card that has any.
    leases_by_card: Map<u64, Vec<String>>,
    site_rules: OrdMap<String, Arc<SiteRule>>,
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

impl Ledger {
    pub(crate) fn node(&self, name: &str) -> Option<&Arc<NodeState>> {
        self.nodes.get(name)
    }

    /// All nodes, in natural order of their names.
    pub(crate) fn nodes(&self) -> impl ExactSizeIterator<Item = (&str, &NodeState)> {
        self.in_order.iter().map(|(name, node)| (&**name, &**node))
    }

    pub(crate) fn node_names(&self) -> NodeNames<'_> {
        self.nodes().map(|(name, _)| name).collect()
    }

    /// Each former name with the current one, except former names that are in use again.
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

    pub(crate) fn waiting_bucket(&self, number: u32) -> Option<&WaitingBucket> {
        self.waiting_buckets.get(&number).map(|bucket| &**bucket)
    }

    pub(crate) fn waiting_buckets(&self) -> impl Iterator<Item = &WaitingBucket> {
        self.waiting_buckets.values().map(|bucket| &**bucket)
    }

    /// Whether both have the same names, serials and labels, which is all that an import reads.
    pub(crate) fn has_same_assets(&self, other: &Self) -> bool {
        self.aliases == other.aliases
            && self.card_labels == other.card_labels
            && self.waiting_buckets == other.waiting_buckets
            && self.nodes.len() == other.nodes.len()
            && self.nodes().zip(other.nodes()).all(|((name, node), (other_name, other))| {
                name == other_name
                    && node.facts.chassis_serial == other.facts.chassis_serial
                    && node.declaration == other.declaration
            })
    }

    pub(crate) fn cards(&self) -> impl Iterator<Item = &Card> {
        self.cards.values().map(|card| &**card)
    }

    pub(crate) fn card_diag(&self, card: u64) -> Option<&CardDiag> {
        self.card_diags.get(&card).map(|diag| &**diag)
    }

    pub(crate) fn card(&self, id: u64) -> Option<&Arc<Card>> {
        self.cards.get(&id)
    }

    /// The number of a node's GPUs, including missing ones and excluding retired ones.
    pub(crate) fn gpus_in_service(&self, node: &NodeState) -> u32 {
        node.slots.iter().filter(|slot| !self.is_retired(slot.card)).count() as u32
    }

    pub(crate) fn gpus_available(&self, node: &NodeState) -> usize {
        node.availabilities
            .iter()
            .filter(|availability| availability.all_obstacles(self).is_empty())
            .count()
    }

    pub(crate) fn is_retired(&self, card: u64) -> bool {
        self.retired_cards.contains(&card)
    }

    pub(crate) fn has_moved(&self, card: u64) -> bool {
        self.moved_cards.contains(&card)
    }

    pub(crate) fn is_in_gap(&self, node: &str) -> bool {
        self.gaps.contains(node)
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

    /// The slots in which a card is present or missing, the most recent first.
    pub(crate) fn slots_of(&self, card: u64) -> Vec<&Arc<Slot>> {
        let mut slots = Vec::new();
        for stay in self.card(card).iter().flat_map(|card| card.stays.iter().rev()) {
            let slot = self.node(&stay.node).and_then(|node| node.slot(&stay.slot));
            slots.extend(slot.filter(|slot| slot.card == card && !slots.contains(slot)));
        }
        slots
    }

    pub(crate) fn card_cordon(&self, card: u64) -> Option<&Cordon> {
        self.card_cordon_record(card).map(|record| &record.cordon)
    }

    pub(crate) fn card_cordon_record(&self, card: u64) -> Option<&CordonRecord> {
        self.card_cordons.get(&card).map(|record| &**record)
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

    pub(crate) fn site_rule(&self, name: &str) -> Option<&SiteRule> {
        self.site_rules.get(name).map(|rule| &**rule)
    }

    /// By name.
    pub(crate) fn site_rules(&self) -> impl ExactSizeIterator<Item = &SiteRule> {
        self.site_rules.values().map(|rule| &**rule)
    }

    pub(crate) fn faults(&self, owner: &FaultOwner) -> &[FaultRecord] {
        self.faults.get(owner).map_or(&[], |faults| faults)
    }

    /// Applies one version of a record. Records may come in any order, as at startup, and applying
    /// an earlier version undoes a later one.
    pub(crate) fn apply(&mut self, version: Version) {
        let kept = !version.removed;
        let Some(record) = version.record else { return };
        match record {
            Record::Node(record) => self.change_node(&record.name, |node| {
                let absent = Node::default();
                let record = if kept { &record } else { &absent };
                node.facts = clone_compact(&record.facts);
                node.changed_ms = record.changed_ms;
                node.booted_ms = record.booted_ms;
                node.port_histories = record.ports[..].into();
                node.joined = kept;
                node.merge_labels();
            }),
            Record::Slot(slot) => self.change_node(&slot.node.clone(), |node| {
                node.slots.retain(|other| other.facts.slot != slot.facts.slot);
                if kept {
                    node.slots.push(clone_compact(&slot));
                }
                node.slots.sort_by_cached_key(|slot| {
                    let address = slot.facts.slot.parse::<PciAddress>().ok();
                    (address.is_none(), address, slot.facts.slot.len(), slot.facts.slot.clone())
                });
            }),
            Record::Card(card) => self.change_card(card, kept),
            Record::Stale(stale) => self.change_node(&stale.node, |node| {
                node.stale = kept;
                node.excused = kept && stale.excused;
            }),
            Record::Gap(gap) if kept => drop(self.gaps.insert(gap.node)),
            Record::Gap(gap) => drop(self.gaps.remove(&gap.node)),
            Record::Profile(profile) => {
                drop(self.profiles.insert(profile.hash, profile.profile.into()))
            }
            Record::Fault(new) => {
                let faults = Arc::make_mut(self.faults.entry(new.owner()).or_default());
                faults.retain(|old| (&old.node, old.fault.id) != (&new.node, new.fault.id));
                if kept {
                    faults.push(new);
                }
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
                if kept {
                    node.findings.push(new.into());
                }
                node.findings.sort_by(|a, b| a.identity().cmp(&b.identity()));
            }),
            Record::Cordon(new) if new.slot.is_some() => {
                self.change_node(&new.node.clone(), |node| {
                    node.slot_cordons.retain(|old| old.slot != new.slot);
                    if kept {
                        node.slot_cordons.push(new.into());
                    }
                    node.slot_cordons.sort_by(|a, b| a.slot.cmp(&b.slot));
                })
            }
            Record::Cordon(record) => match (record.card, kept.then(|| Arc::new(record.clone()))) {
                (Some(card), Some(cordon)) => drop(self.card_cordons.insert(card, cordon)),
                (Some(card), None) => drop(self.card_cordons.remove(&card)),
                (None, cordon) => self.change_node(&record.node, |node| node.cordon = cordon),
            },
            Record::Lease(lease) => {
                lease.holds.iter().for_each(|hold| self.index_lease(hold.card, &lease.id, kept));
                self.leases.remove(&lease.id);
                if kept {
                    self.leases.insert(lease.id.clone(), Arc::new(lease));
                }
            }
            Record::CardLabels(record) if kept => {
                drop(self.card_labels.insert(record.card, record.labels.into()))
            }
            Record::CardLabels(record) => drop(self.card_labels.remove(&record.card)),
            Record::WaitingBucket(bucket) if kept => {
                drop(self.waiting_buckets.insert(bucket.number, bucket.into()))
            }
            Record::WaitingBucket(bucket) => drop(self.waiting_buckets.remove(&bucket.number)),
            Record::CardDiag(diag) if kept => {
                drop(self.card_diags.insert(diag.card, clone_compact(&diag)))
            }
            Record::CardDiag(diag) => drop(self.card_diags.remove(&diag.card)),
            Record::Rename(rename) if kept => drop(self.renames.insert(rename.old, rename.new)),
            Record::Rename(rename) => drop(self.renames.remove(&rename.old)),
            Record::SiteRule(rule) if kept => {
                drop(self.site_rules.insert(rule.name.clone(), rule.into()))
            }
            Record::SiteRule(rule) => drop(self.site_rules.remove(&rule.name)),
            Record::Busy(busy) => self.change_node(&busy.node, |node| {
                node.busy = if kept { busy.places } else { Vec::new() }
            }),
        }
    }

    /// Changes one node and its indexes. A node exists while any record refers to it.
    fn change_node(&mut self, name: &str, change: impl FnOnce(&mut NodeState)) {
        let name = Arc::<str>::from(name);
        let mut node = self.nodes.remove(&name).map(Arc::unwrap_or_clone).unwrap_or_default();
        change(&mut node);
        node.availabilities =
            node.slots.iter().map(|slot| node.compute_availability(slot)).collect();
        node.max_available =
            node.availabilities.iter().filter(|it| it.obstacles.is_empty()).count();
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

    /// Updates `leases_by_card`, which keeps no empty lists.
    fn index_lease(&mut self, card: u64, id: &str, kept: bool) {
        let mut ids = self.leases_by_card.remove(&card).unwrap_or_default();
        ids.retain(|other| other != id);
        if kept {
            ids.push(id.to_owned());
        }
        ids.sort();
        if !ids.is_empty() {
            self.leases_by_card.insert(card, ids);
        }
    }

    fn change_card(&mut self, card: Card, kept: bool) {
        let old = self.cards.remove(&card.id);
        let entry = |alias: String| (xxh3_64(alias.as_bytes()), card.id);
        for alias in old.iter().flat_map(|old| old.aliases()) {
            self.aliases.remove(&entry(alias));
        }
        self.retired_cards.remove(&card.id);
        self.moved_cards.remove(&card.id);
        if !kept {
            return;
        }
        self.aliases.extend(card.aliases().map(entry));
        if card.retired {
            self.retired_cards.insert(card.id);
        }
        if card.stays.array_windows().any(|[a, b]| a.node != b.node) {
            self.moved_cards.insert(card.id);
        }
        self.cards.insert(card.id, clone_compact(&card));
    }
}

impl Availability {
    /// The obstacles from the node's records and from the card's. A GPU is `available` if there are
    /// none.
    pub(crate) fn all_obstacles(self, ledger: &Ledger) -> Obstacles {
        self.obstacles.and(collect_obstacles([
            (Obstacle::Cordoned, ledger.card_cordon(self.card).is_some()),
            (Obstacle::Leased, !ledger.leases_on(self.card).is_empty()),
            (Obstacle::Retired, ledger.is_retired(self.card)),
        ]))
    }
}

/// Clones a record, to drop the spare capacity that decoding leaves in each list.
fn clone_compact<T: Clone>(record: &T) -> Arc<T> {
    Arc::new(record.clone())
}
