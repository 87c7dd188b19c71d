//! Which nodes a change of the ledger affects.

use crate::state::{Ledger, record::Record};

/// The nodes whose GPUs a record can change.
pub(super) fn touched_nodes(ledger: &Ledger, record: &Record) -> Vec<String> {
    let (node, cards) = match record {
        Record::Node(node) => (Some(&node.name), Vec::new()),
        Record::Slot(slot) => (Some(&slot.node), Vec::new()),
        Record::Stale(stale) => (Some(&stale.node), Vec::new()),
        Record::Gap(gap) => (Some(&gap.node), Vec::new()),
        Record::Declaration(declaration) => (Some(&declaration.node), Vec::new()),
        Record::Finding(record) => (Some(&record.finding.node), Vec::new()),
        Record::Busy(busy) => (Some(&busy.node), Vec::new()),
        Record::Card(card) => (None, vec![card.id]),
        Record::Fault(fault) => (None, Vec::from_iter(fault.card)),
        Record::Cordon(cordon) => (Some(&cordon.node), Vec::from_iter(cordon.card)),
        Record::Lease(lease) => (None, lease.holds.iter().map(|hold| hold.card).collect()),
        Record::CardLabels(labels) => (None, vec![labels.card]),
        Record::CardDiag(diag) => (None, vec![diag.card]),
        Record::WaitingBucket(_) => (None, Vec::new()),
        Record::Profile(_) | Record::Rename(_) | Record::SiteRule(_) => (None, Vec::new()),
    };
    let of_cards = cards.into_iter().flat_map(|card| ledger.slots_of(card)).map(|slot| &slot.node);
    node.into_iter().chain(of_cards).cloned().collect()
}
