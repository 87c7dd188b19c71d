//! The ledger's records, as they are stored. Tags are for ever: add new ones, and reuse none.

use std::collections::BTreeMap;

use gpuinv_proto::v1::{Cordon, Fault, Finding, GpuFacts, NodeFacts, OpenclProfile};
use prost::{Message, Oneof};

use super::Deadline;

/// One version of a record.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Version {
    /// The record has ended. It keeps its last content, which says which record it was.
    #[prost(bool, tag = "1")]
    pub removed: bool,
    #[prost(oneof = "Record", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14")]
    pub record: Option<Record>,
}

#[derive(Clone, PartialEq, Oneof)]
#[allow(clippy::large_enum_variant)]
pub(crate) enum Record {
    #[prost(message, tag = "2")]
    Node(Node),
    #[prost(message, tag = "3")]
    Slot(Slot),
    #[prost(message, tag = "4")]
    Card(Card),
    #[prost(message, tag = "5")]
    Stale(Stale),
    #[prost(message, tag = "6")]
    Profile(Profile),
    #[prost(message, tag = "7")]
    Fault(FaultRecord),
    #[prost(message, tag = "8")]
    Declaration(Declaration),
    #[prost(message, tag = "9")]
    Finding(FindingRecord),
    #[prost(message, tag = "10")]
    Cordon(CordonRecord),
    #[prost(message, tag = "11")]
    Lease(Lease),
    #[prost(message, tag = "12")]
    Busy(Busy),
    #[prost(message, tag = "13")]
    CardLabels(CardLabels),
    #[prost(message, tag = "14")]
    Rename(Rename),
}

impl Record {
    /// Versions of one record have one key. It is made only of numbers and checked names.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Node(node) => format!("node/{}", node.name),
            Self::Slot(slot) => format!("slot/{}", slot.place()),
            Self::Card(card) => format!("card/{}", card.id),
            Self::Stale(silence) => format!("silence/{}", silence.node),
            Self::Profile(profile) => format!("profile/{:016x}", profile.hash),
            Self::Fault(fault) => format!("fault/{}/{:016x}", fault.node, fault.fault.id),
            Self::Declaration(declaration) => format!("declaration/{}", declaration.node),
            Self::Finding(record) => {
                let (rule, card, detail) = record.identity();
                format!("finding/{}/{rule}/{}/{detail}", record.finding.node, card.unwrap_or(0))
            }
            Self::Cordon(record) => format!("cordon/{}/{}", record.node, record.card.unwrap_or(0)),
            Self::Lease(lease) => format!("lease/{}", lease.id),
            Self::Busy(busy) => format!("busy/{}", busy.node),
            Self::CardLabels(labels) => format!("labels/{}", labels.card),
            Self::Rename(rename) => format!("rename/{}", rename.old),
        }
    }

    /// Jobs come and go all the time, and no finding opens or closes at once because of it.
    pub(crate) fn affects_health(&self) -> bool {
        !matches!(self, Self::Lease(_) | Self::Busy(_) | Self::Stale(Stale { excused: true, .. }))
    }

    /// Its past is kept for a while, where that of the inventory is kept for ever.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Stale(_) | Self::Lease(_) | Self::Busy(_))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Node {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub facts: NodeFacts,
    /// When the facts became these.
    #[prost(int64, tag = "3")]
    pub changed_ms: i64,
}

/// A place in a node, and the card that is or should be there.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Slot {
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(uint64, tag = "2")]
    pub card: u64,
    #[prost(message, required, tag = "3")]
    pub facts: GpuFacts,
    /// When the facts became these.
    #[prost(int64, tag = "4")]
    pub changed_ms: i64,
    /// The most NVLink or XGMI links that this card has had up in this slot.
    #[prost(uint32, tag = "5")]
    pub most_links: u32,
}

impl Slot {
    /// As a target names it.
    pub(crate) fn place(&self) -> String {
        format!("{}/{}", self.node, self.facts.slot)
    }
}

/// One GPU, wherever it is. It is never removed.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Card {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, optional, tag = "2")]
    pub uuid: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub serial: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub pci_id: Option<String>,
    /// In the order in which they were observed.
    #[prost(message, repeated, tag = "5")]
    pub stays: Vec<Stay>,
    /// It is made up or replayed, and never taken for a real one.
    #[prost(bool, tag = "6")]
    pub simulated: bool,
    #[prost(bool, tag = "7")]
    pub retired: bool,
    /// What was known of it when it last left a slot.
    #[prost(message, optional, boxed, tag = "8")]
    pub last_known: Option<Box<LastKnown>>,
}

impl Card {
    /// Whether this is the last slot that it came to.
    pub(crate) fn lives_in(&self, node: &str, slot: &str) -> bool {
        self.stays.last().is_some_and(|stay| stay.node == node && stay.slot == slot)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Stay {
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(string, tag = "2")]
    pub slot: String,
    #[prost(int64, tag = "3")]
    pub since_ms: i64,
    #[prost(int64, optional, tag = "4")]
    pub until_ms: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LastKnown {
    #[prost(message, required, tag = "1")]
    pub facts: GpuFacts,
    #[prost(int64, optional, tag = "2")]
    pub ecc_corrected_lifetime: Option<i64>,
    #[prost(int64, optional, tag = "3")]
    pub ecc_uncorrected_lifetime: Option<i64>,
}

/// It exists while a node is stale.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Stale {
    #[prost(string, tag = "1")]
    pub node: String,
    /// The cause may be an outage of the server's, or a backlog, so there is no event or finding yet.
    #[prost(bool, tag = "2")]
    pub excused: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Profile {
    #[prost(fixed64, tag = "1")]
    pub hash: u64,
    #[prost(message, required, tag = "2")]
    pub profile: OpenclProfile,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FaultRecord {
    #[prost(string, tag = "1")]
    pub node: String,
    /// Absent for a device that is in no slot, such as an NVSwitch.
    #[prost(uint64, optional, tag = "2")]
    pub card: Option<u64>,
    #[prost(message, required, tag = "3")]
    pub fault: Fault,
    /// The boot of the node in which it happened.
    #[prost(string, optional, tag = "4")]
    pub boot_id: Option<String>,
}

/// What administrators have said of a node.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Declaration {
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: BTreeMap<String, String>,
    #[prost(uint32, optional, tag = "3")]
    pub gpus: Option<u32>,
    /// When the node, or that number, was last declared.
    #[prost(int64, tag = "4")]
    pub since_ms: i64,
    /// By how much retiring cards has lowered `gpus`. Each replacement raises it again.
    #[prost(uint32, tag = "5")]
    pub vacancies: u32,
}

/// What administrators have said of a card. It goes before its node's labels.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct CardLabels {
    #[prost(uint64, tag = "1")]
    pub card: u64,
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: BTreeMap<String, String>,
}

/// What is stored under `old` is the history of the node `new`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Rename {
    #[prost(string, tag = "1")]
    pub old: String,
    /// Its present name, however often it has been renamed.
    #[prost(string, tag = "2")]
    pub new: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FindingRecord {
    #[prost(message, required, tag = "1")]
    pub finding: Finding,
    /// Tells apart one rule's findings on one GPU or node.
    #[prost(string, tag = "2")]
    pub detail: String,
    /// Changes when the trouble is another than the one that was resolved.
    #[prost(fixed64, tag = "3")]
    pub fingerprint: u64,
    /// Time of the newest evidence, for a trouble that comes again and again.
    #[prost(int64, tag = "4")]
    pub latest_ms: i64,
    /// Since when its cause has been gone.
    #[prost(int64, optional, tag = "5")]
    pub gone_ms: Option<i64>,
    /// It is only remembered, in case it comes back.
    #[prost(bool, tag = "6")]
    pub closed: bool,
    /// It came back soon after it had closed.
    #[prost(bool, tag = "7")]
    pub flapping: bool,
    /// A finding of the whole node that counts against each of its GPUs.
    #[prost(bool, tag = "8")]
    pub affects_gpus: bool,
    /// It opened under a cordon that still stands, so nobody has been alerted.
    #[prost(bool, tag = "9")]
    pub suppressed: bool,
}

impl FindingRecord {
    /// Within its node.
    pub(crate) fn identity(&self) -> (&str, Option<u64>, &str) {
        (&self.finding.rule, self.finding.card_id, &self.detail)
    }
}

/// Of a card, wherever it is, or else of a node.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct CordonRecord {
    /// Empty for a card.
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(uint64, optional, tag = "2")]
    pub card: Option<u64>,
    #[prost(message, required, tag = "3")]
    pub cordon: Cordon,
    /// As in a [`Deadline`].
    #[prost(sint64, tag = "4")]
    pub clock_lead_ms: i64,
}

impl CordonRecord {
    pub(crate) fn deadline(&self) -> Option<Deadline> {
        Some(Deadline { expires_ms: self.cordon.expires_ms?, clock_lead_ms: self.clock_lead_ms })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lease {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub owner: String,
    #[prost(string, tag = "3")]
    pub idempotency_key: String,
    /// Of the request, so that a key that is used for another can be refused.
    #[prost(fixed64, tag = "4")]
    pub request_hash: u64,
    #[prost(uint64, tag = "5")]
    pub revision: u64,
    #[prost(int64, tag = "6")]
    pub since_ms: i64,
    #[prost(int64, tag = "7")]
    pub ttl_ms: i64,
    /// Never empty. Renewals are in the journal, under the first one's node.
    #[prost(message, repeated, tag = "8")]
    pub holds: Vec<Hold>,
    #[prost(string, tag = "9")]
    pub note: String,
    /// As in a [`Deadline`], until it is renewed.
    #[prost(sint64, tag = "10")]
    pub clock_lead_ms: i64,
}

/// A card, or one MIG device of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct Hold {
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(uint64, tag = "2")]
    pub card: u64,
    /// The MIG device's UUID.
    #[prost(string, optional, tag = "3")]
    pub partition: Option<String>,
}

/// It exists while compute processes run on a node.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Busy {
    #[prost(string, tag = "1")]
    pub node: String,
    /// Sorted, and each once.
    #[prost(message, repeated, tag = "2")]
    pub places: Vec<BusyGpu>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct BusyGpu {
    #[prost(string, tag = "1")]
    pub slot: String,
    #[prost(uint32, optional, tag = "2")]
    pub gpu_instance: Option<u32>,
}
