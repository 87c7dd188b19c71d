//! Finds the cards that others have replaced.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use gpuinv_model::time::DAY;
use gpuinv_proto::v1::Event;

use crate::state::{Ledger, record::Card};

/// A card that is in a slot again within this time was only moved.
const MAX_MOVE: i64 = DAY;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Replacement {
    pub time_ms: i64,
    pub(super) node: String,
    /// The card that went.
    pub(super) card: u64,
}

/// The replacements of a period, oldest first. `events` are its `GpuReplaced`.
///
/// A card that was retired before its successor came has no such event, so the slots' stays are read too.
/// Those in turn lack a successor that came at another address.
pub(crate) fn replacements(
    ledger: &Ledger,
    events: Vec<Event>,
    period: &Range<i64>,
) -> Vec<Replacement> {
    let from_event = |event: Event| {
        Some(Replacement {
            time_ms: event.time_ms,
            card: event.replaced_card_id?,
            node: event.node,
        })
    };
    let mut found = BTreeSet::from_iter(events.into_iter().filter_map(from_event));
    let mut by_slot = HashMap::<_, Vec<_>>::new();
    for card in ledger.cards() {
        for stay in &card.stays {
            by_slot.entry((&stay.node, &stay.slot)).or_default().push((stay.since_ms, card));
        }
    }
    for ((node, _), mut arrivals) in by_slot {
        arrivals.sort_by_key(|(since_ms, _)| *since_ms);
        for &[(_, old), (time_ms, new)] in arrivals.array_windows() {
            if period.contains(&time_ms) && !could_be_same(old, new) {
                found.insert(Replacement { time_ms, node: node.clone(), card: old.id });
            }
        }
    }
    found.into_iter().filter(|it| !was_moved(ledger, it)).collect()
}

fn could_be_same(old: &Card, new: &Card) -> bool {
    old.id == new.id || old.uuid.is_none() && old.serial.is_none() && old.pci_id == new.pci_id
}

fn was_moved(ledger: &Ledger, Replacement { time_ms, node, card }: &Replacement) -> bool {
    let Some(card) = ledger.card(*card) else { return false };
    let left = card.stays.iter().rposition(|stay| stay.node == *node && stay.since_ms < *time_ms);
    let next = left.and_then(|at| card.stays.get(at + 1));
    next.is_some_and(|next| next.since_ms < time_ms + MAX_MOVE)
}
