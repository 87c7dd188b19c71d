//! The ledger's records of one node.

use std::{collections::BTreeMap, sync::Arc};

use gpuinv_model::{names, topology::distance};
use gpuinv_proto::v1::{
    Attachment, ComputeMode, FabricState, GpuState, Health, NetworkPort, NodeFacts, Obstacle,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    availability::{Availability, Make, collect_obstacles},
    derived::slot_key,
    record::{
        Busy, BusyGpu, CordonRecord, Declaration, FindingRecord, Node, PortHistory, Record, Slot,
        Stale,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeState {
    /// The node's agent has reported. Otherwise the node is only declared.
    pub joined: bool,
    pub facts: Arc<NodeFacts>,
    pub changed_ms: i64,
    /// When the node first reported after its last reboot. 0 if no reboot has been seen.
    pub booted_ms: i64,
    /// One for each of the facts' ports.
    pub port_histories: Arc<[PortHistory]>,
    pub stale: bool,
    /// The node is stale, but there is no event or finding for that yet.
    pub excused: bool,
    pub declaration: Option<Arc<Declaration>>,
    /// The agent's labels, overridden by the declared ones.
    pub labels: Arc<BTreeMap<String, String>>,
    pub cordon: Option<Arc<CordonRecord>>,
    /// Each holds whichever card is in its slot, and stays while the slot is empty.
    pub slot_cordons: Vec<Arc<CordonRecord>>,
    pub findings: Vec<Arc<FindingRecord>>,
    pub busy: Vec<BusyGpu>,
    /// Sorted by PCI address.
    pub slots: Vec<Arc<Slot>>,
    /// One for each slot, cached so that a search of the fleet need not read the slots.
    pub(crate) availabilities: Vec<Availability>,
    /// How many of those have no obstacle, so that a search need not read them in a busy node.
    pub(crate) max_available: usize,
}

impl NodeState {
    pub(crate) fn slot(&self, name: &str) -> Option<&Arc<Slot>> {
        self.slots.iter().find(|slot| slot.facts.slot == name)
    }

    pub(crate) fn slot_of(&self, card: u64) -> Option<&Arc<Slot>> {
        self.slots.iter().find(|slot| slot.card == card)
    }

    pub(crate) fn slot_cordon(&self, slot: &Slot) -> Option<&CordonRecord> {
        self.slot_cordons.iter().map(|record| &**record).find(|it| it.slot() == slot.facts.slot)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = (&NetworkPort, &PortHistory)> {
        self.facts.ports.iter().zip(self.port_histories.iter())
    }

    /// The GPUs that are nearest to a device. Where distances are unknown, any may be.
    pub(crate) fn nearest_gpus(&self, device: Option<&Attachment>) -> Vec<&Slot> {
        let distance = |slot: &Slot| distance(slot.facts.attachment.as_ref()?, device?);
        let slots = self.slots.iter().map(|slot| &**slot);
        let min_distance = slots.clone().filter_map(distance).min();
        slots.filter(|slot| distance(slot) == min_distance).collect()
    }

    /// Whether the GPU must join an NVLink fabric before CUDA can use it, and has not.
    pub(crate) fn lacks_fabric(&self, slot: &Slot) -> bool {
        slot.facts.fabric.as_ref().is_some_and(|fabric| match fabric.state() {
            FabricState::InProgress | FabricState::Failed => true,
            // A tray whose switches are elsewhere works alone until it is given a partition.
            FabricState::NotStarted => !self.facts.nvswitches.is_empty(),
            FabricState::Ready | FabricState::Unspecified => false,
        })
    }

    pub(crate) fn expected_gpus(&self) -> Option<u32> {
        self.declaration.as_ref()?.gpus
    }

    pub(super) fn merge_labels(&mut self) {
        self.labels = Arc::new(match &self.declaration {
            Some(declaration) => names::merge_labels(&self.facts.labels, &declaration.labels),
            None => self.facts.labels.clone(),
        });
    }

    /// The records to remove so that the node leaves the ledger. Those that are not kept whole here
    /// have only their key.
    pub(crate) fn records_to_remove(&self, name: &str) -> Vec<Record> {
        // No `..`: a new kind of record must not compile until it is listed here.
        let Self {
            joined,
            facts: _,
            changed_ms: _,
            booted_ms: _,
            port_histories: _,
            stale,
            excused: _,
            declaration,
            labels: _,
            cordon,
            slot_cordons,
            findings,
            busy,
            slots,
            availabilities: _,
            max_available: _,
        } = self;
        let mut records = Vec::new();
        records.extend(slots.iter().map(|slot| Record::Slot(Slot::clone(slot))));
        records.extend(findings.iter().map(|record| Record::Finding(FindingRecord::clone(record))));
        if *joined {
            records.push(Record::Node(Node { name: name.to_owned(), ..Node::default() }));
        }
        if *stale {
            records.push(Record::Stale(Stale { node: name.to_owned(), excused: false }));
        }
        if !busy.is_empty() {
            records.push(Record::Busy(Busy { node: name.to_owned(), places: Vec::new() }));
        }
        records.extend(declaration.as_deref().cloned().map(Record::Declaration));
        records.extend(cordon.as_deref().cloned().map(Record::Cordon));
        records.extend(slot_cordons.iter().map(|it| Record::Cordon(CordonRecord::clone(it))));
        records
    }

    pub(crate) fn compute_availability(&self, slot: &Slot) -> Availability {
        let health = self.worst_health(|record| record.affects(slot));
        let obstacles = collect_obstacles([
            (Obstacle::Stale, self.stale),
            (Obstacle::NotOk, slot.facts.state() != GpuState::Ok),
            (Obstacle::Unhealthy, health == Health::Critical),
            (Obstacle::Cordoned, self.cordon.is_some() || self.slot_cordon(slot).is_some()),
            (Obstacle::Split, slot.facts.mig_enabled == Some(true)),
            (Obstacle::Busy, self.busy.iter().any(|place| place.slot == slot.facts.slot)),
            (Obstacle::Paused, self.facts.paused),
            (Obstacle::Fabric, self.lacks_fabric(slot)),
            (Obstacle::Prohibited, slot.facts.compute_mode() == ComputeMode::Prohibited),
        ]);
        let vendor = xxh3_64(slot.facts.vendor().as_bytes());
        let model = xxh3_64_with_seed(slot.facts.model().as_bytes(), vendor);
        Availability {
            card: slot.card,
            slot_key: slot_key(&slot.facts.slot),
            health,
            obstacles,
            memory_bytes: slot.facts.memory_bytes,
            make: Make { vendor, model },
        }
    }

    pub(crate) fn availability(&self, slot: &Slot) -> Availability {
        let mut known = self.slots.iter().zip(&self.availabilities);
        let found = known.find(|(other, _)| std::ptr::eq(&***other, slot));
        found.map_or_else(|| self.compute_availability(slot), |(_, availability)| *availability)
    }

    pub(super) fn worst_health(&self, concerns: impl Fn(&FindingRecord) -> bool) -> Health {
        let findings = self.findings.iter().filter(|record| record.counts() && concerns(record));
        findings.map(|record| record.finding.severity()).max().unwrap_or(Health::Ok)
    }
}
