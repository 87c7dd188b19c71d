//! The ledger's records, as they are stored. Tags are for ever: add new ones, and reuse none.

use gpuinv_proto::v1::{Fault, GpuFacts, NodeFacts, OpenclProfile};
use prost::{Message, Oneof};

/// One version of a record.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Version {
    /// The record has ended. It keeps its last content, which says which record it was.
    #[prost(bool, tag = "1")]
    pub removed: bool,
    #[prost(oneof = "Record", tags = "2, 3, 4, 5, 6, 7")]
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
    Silence(Silence),
    #[prost(message, tag = "6")]
    Profile(Profile),
    #[prost(message, tag = "7")]
    Fault(FaultRecord),
}

impl Record {
    /// Versions of one record have one key. It is made only of numbers and checked names.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Node(node) => format!("node/{}", node.name),
            Self::Slot(slot) => format!("slot/{}/{}", slot.node, slot.facts.slot),
            Self::Card(card) => format!("card/{}", card.id),
            Self::Silence(silence) => format!("silence/{}", silence.node),
            Self::Profile(profile) => format!("profile/{:016x}", profile.hash),
            Self::Fault(fault) => format!("fault/{}/{:016x}", fault.node, fault.fault.id),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Node {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub facts: NodeFacts,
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
    #[prost(string, optional, tag = "5")]
    pub model: Option<String>,
    /// In the order in which they were observed.
    #[prost(message, repeated, tag = "6")]
    pub stays: Vec<Stay>,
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
}

/// It exists while a node is stale.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Silence {
    #[prost(string, tag = "1")]
    pub node: String,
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
}
