//! The ledger's records, which `server/stored/ledger.proto` defines.

use gpuinv_proto::v1::Muting;

use super::Deadline;
pub(crate) use super::stored::{
    BadRun, Breakdown, Busy, BusyGpu, Card, CardDiag, CardLabels, CordonRecord, Declaration,
    DiagRequest, FaultRecord, FindingRecord, Gap, Hold, LastKnown, Lease, Node, PortHistory,
    Profile, Rename, Slot, SpeedHistory, SpeedSeries, Stale, Stay, Version, version::Record,
};

impl Record {
    /// The key that all versions of a record share. It is stored, so its spelling must never
    /// change, and it has only numbers and validated names.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Node(node) => format!("node/{}", node.name),
            Self::Slot(slot) => format!("slot/{}", slot.place()),
            Self::Card(card) => format!("card/{}", card.id),
            Self::Stale(stale) => format!("silence/{}", stale.node),
            Self::Gap(gap) => format!("gap/{}", gap.node),
            Self::Profile(profile) => format!("profile/{:016x}", profile.hash),
            Self::Fault(fault) => format!("fault/{}/{:016x}", fault.node, fault.fault.id),
            Self::Declaration(declaration) => format!("declaration/{}", declaration.node),
            Self::Finding(record) => {
                let (rule, card, detail) = record.identity();
                format!("finding/{}/{rule}/{}/{detail}", record.finding.node, card.unwrap_or(0))
            }
            Self::Cordon(CordonRecord { node, slot: Some(slot), .. }) => {
                format!("slot_cordon/{node}/{slot}")
            }
            Self::Cordon(record) => format!("cordon/{}/{}", record.node, record.card.unwrap_or(0)),
            Self::Lease(lease) => format!("lease/{}", lease.id),
            Self::Busy(busy) => format!("busy/{}", busy.node),
            Self::CardLabels(labels) => format!("labels/{}", labels.card),
            Self::Rename(rename) => format!("rename/{}", rename.old),
            Self::SiteRule(rule) => format!("rule/{}", rule.name),
            Self::WaitingBucket(bucket) => format!("waiting/{}", bucket.number),
            Self::CardDiag(diag) => format!("diag/{}", diag.card),
        }
    }

    /// Whether a change should start a health assessment. Jobs change often, and open or close no
    /// finding at once.
    pub(crate) fn affects_health(&self) -> bool {
        !matches!(self, Self::Lease(_) | Self::Busy(_) | Self::Stale(Stale { excused: true, .. }))
    }

    /// Whether old versions expire. Those of other records are kept for ever.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Stale(_) | Self::Lease(_) | Self::Busy(_) | Self::WaitingBucket(_))
    }
}

impl Slot {
    /// The slot as `node/slot`, which is how a target names it.
    pub(crate) fn place(&self) -> String {
        format!("{}/{}", self.node, self.facts.slot)
    }
}

impl Card {
    /// Whether this is the slot that the card most recently arrived in.
    pub(crate) fn lives_in(&self, node: &str, slot: &str) -> bool {
        self.stays.last().is_some_and(|stay| stay.node == node && stay.slot == slot)
    }
}

impl FindingRecord {
    /// Whether the finding is open, and nobody has resolved it.
    pub(crate) fn counts(&self) -> bool {
        !self.closed && self.finding.muting() == Muting::Unspecified
    }

    pub(crate) fn affects(&self, slot: &Slot) -> bool {
        self.affects_gpus
            || self.finding.card_id == Some(slot.card)
            || self.affected_cards.contains(&slot.card)
    }

    /// What identifies the finding within its node: rule, card and detail.
    pub(crate) fn identity(&self) -> (&str, Option<u64>, &str) {
        (&self.finding.rule, self.finding.card_id, &self.detail)
    }
}

impl CordonRecord {
    pub(crate) fn deadline(&self) -> Option<Deadline> {
        Some(Deadline { expires_ms: self.cordon.expires_ms?, clock_lead_ms: self.clock_lead_ms })
    }
}

impl Lease {
    /// The node whose GPUs the lease holds to be tested. `None` for any other lease.
    pub(crate) fn tested_node(&self) -> Option<&str> {
        self.diag.and(self.holds.first()).map(|hold| hold.node.as_str())
    }
}
