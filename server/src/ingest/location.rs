//! Follows cards from slot to slot, by the time of observation.

use gpuinv_proto::v1::{EventKind, GpuState};

use crate::{
    assets,
    state::{
        Draft, Ledger, MAX_CLOCK_SPREAD, events,
        journal::Step,
        record::{Card, CordonRecord, LastKnown, Record, Slot, Stay},
    },
};

/// Beyond this limit, a card keeps its first stay and its newest ones.
const MAX_STAYS: usize = 256;
/// Limits the record of a card that keeps falling off the bus. Its events still list every return.
const MAX_STAYS_IN_A_ROW: usize = 4;

fn card(draft: &Draft, id: u64) -> Card {
    draft.ledger().card(id).map(|card| Card::clone(card)).unwrap_or_default()
}

fn is_present(slot: &Slot) -> bool {
    slot.facts.state() != GpuState::Missing
}

/// Whether the slot's node was still reporting the card at that time, or since.
fn claims(draft: &Draft, slot: &Slot, time_ms: i64) -> bool {
    let node = draft.fleet().view(&slot.node, time_ms);
    is_present(slot) && node.is_some_and(|node| node.stale_since_ms() >= Some(time_ms))
}

/// Records that a card is in a slot that was empty, or had another card.
pub(super) fn record_arrival(
    draft: &mut Draft,
    time_ms: i64,
    slot: &Slot,
    displaced: Option<&Slot>,
) {
    // A card without a UUID or serial in this slot may have been this same card.
    let replaced = displaced.filter(|old| !events::could_be_same(&old.facts, &slot.facts));
    replaced.iter().for_each(|old| draft.emit(events::replaced(time_ms, old, slot)));
    displaced.iter().for_each(|old| end_stay(draft, time_ms, old));
    if !begin_stay(draft, time_ms, slot) && replaced.is_none() {
        let summary = format!("found {}", events::describe(&slot.facts));
        draft.emit(events::gpu_event(EventKind::GpuAdded, slot, time_ms, summary));
    }
}

/// Records that a card is in the slot that the ledger has for it. It may have been away.
pub(super) fn record_presence(draft: &mut Draft, time_ms: i64, before: &Slot, slot: &Slot) {
    let card = card(draft, slot.card);
    let Some(last) = card.stays.last() else { return };
    if card.lives_in(&slot.node, &slot.facts.slot) {
        if !is_present(before) {
            begin_stay(draft, time_ms, slot);
            draft.emit(events::gpu_event(
                EventKind::GpuReturned,
                slot,
                time_ms,
                "is back".to_owned(),
            ));
        }
        return;
    }
    let elsewhere = draft.ledger().node(&last.node).and_then(|node| node.slot(&last.slot));
    let disputed =
        elsewhere.is_some_and(|other| other.card == card.id && claims(draft, other, time_ms));
    if time_ms > last.since_ms && !disputed {
        begin_stay(draft, time_ms, slot);
    }
}

/// Records that a card is not in its slot. Returns true if it is elsewhere or retired, and so is
/// not missing.
pub(super) fn record_departure(draft: &mut Draft, time_ms: i64, slot: &Slot) -> bool {
    end_stay(draft, time_ms, slot);
    let card = card(draft, slot.card);
    let last_seen_ms = draft.live().node(&slot.node).and_then(|live| live.last_seen_ms);
    let slots = draft.ledger().slots_of(card.id);
    let claimant =
        slots.into_iter().find(|other| ***other != *slot && claims(draft, other, time_ms)).cloned();
    let lived_here = card.lives_in(&slot.node, &slot.facts.slot);
    match claimant {
        Some(other) if lived_here => begin_stay(draft, time_ms, &other),
        Some(_) => true,
        // The card counts as moved to its last slot, unless it was seen here after that.
        None => {
            card.retired
                || !lived_here && card.stays.last().map(|last| last.since_ms) >= last_seen_ms
        }
    }
}

/// Records that a card's stay in a slot begins. Returns true if the card moved.
fn begin_stay(draft: &mut Draft, time_ms: i64, slot: &Slot) -> bool {
    let mut card = card(draft, slot.card);
    // A retired card counts again when it comes back, but not when only its node's name has changed.
    let has_stayed_fitted = card.stays.last().is_some_and(|last| {
        let former = draft.ledger().node(&last.node).and_then(|node| node.slot_of(card.id));
        let is_unmissed = former.is_some_and(|former| is_present(former));
        last.slot == slot.facts.slot
            && last.node != slot.node
            && (is_unmissed || draft.ledger().present_name(&last.node) != last.node)
    });
    let has_changed_machine = card.stays.last().is_some_and(|last| {
        last.node != slot.node
            && last.since_ms <= time_ms
            && (!has_stayed_fitted || are_two_machines(draft.ledger(), &last.node, &slot.node))
    });
    if has_changed_machine {
        assets::forget_place(draft, card.id);
    }
    // A stay that a wrong clock dated in the future would remain the last one until that date.
    for stay in card.stays.iter_mut().filter(|stay| stay.since_ms > draft.now_ms + MAX_CLOCK_SPREAD)
    {
        stay.since_ms = time_ms;
    }
    // A backlog can report a stay that ended before one that is already known.
    let at = card.stays.partition_point(|stay| stay.since_ms <= time_ms);
    card.stays.insert(
        at,
        Stay {
            node: slot.node.clone(),
            slot: slot.facts.slot.clone(),
            since_ms: time_ms,
            until_ms: None,
        },
    );
    card.retired &= has_stayed_fitted || at + 1 < card.stays.len();
    let neighbours = card.stays.windows(2).nth(at.saturating_sub(1));
    let moved = neighbours.and_then(|pair| events::moved(&card, &pair[0], &pair[1]));
    merge_oldest_returns(&mut card.stays);
    if card.stays.len() > MAX_STAYS {
        card.stays.remove(1);
    }
    let former = draft
        .ledger()
        .slots_of(card.id)
        .into_iter()
        .filter(|other| !card.lives_in(&other.node, &other.facts.slot));
    for other in former
        .filter(|other| (&other.node, &other.facts.slot) != (&slot.node, &slot.facts.slot))
        .cloned()
        .collect::<Vec<_>>()
    {
        match is_present(&other) {
            // If that node came back with this card, its inventory would look unchanged.
            true => {
                draft.log(&other.node, Step::Resync(()));
                inherit_cordon(draft, &other);
            }
            false => draft.remove(time_ms, Record::Slot(Slot::clone(&other))),
        }
    }
    draft.put(time_ms, Record::Card(card));
    moved.map(|event| draft.emit(event)).is_some()
}

/// Whether two nodes are known to be more than two names of one machine.
fn are_two_machines(ledger: &Ledger, one: &str, other: &str) -> bool {
    ledger.node(one).zip(ledger.node(other)).is_some_and(|(one, other)| {
        let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
        differ(&one.facts.chassis_serial, &other.facts.chassis_serial)
            || differ(&one.facts.machine_id, &other.facts.machine_id)
    })
}

fn merge_oldest_returns(stays: &mut Vec<Stay>) {
    let same_slot = |a: &Stay, b: &Stay| (&a.node, &a.slot) == (&b.node, &b.slot);
    let in_a_row = stays.chunk_by(same_slot).last().map_or(0, <[_]>::len);
    if in_a_row > MAX_STAYS_IN_A_ROW {
        let first = stays.len() - in_a_row;
        let merged = stays.drain(first + 1..=first + in_a_row - MAX_STAYS_IN_A_ROW).next_back();
        stays[first].until_ms = merged.and_then(|last| last.until_ms);
    }
}

/// Copies the cordon of the former node or slot to the card. That node never reported the card missing,
/// so this may be the same machine under a new name.
pub(crate) fn inherit_cordon(draft: &mut Draft, former: &Slot) {
    let cordon = draft
        .ledger()
        .node(&former.node)
        .and_then(|node| node.cordon.as_deref().or(node.slot_cordon(former)).cloned());
    if let Some(cordon) = cordon.filter(|_| draft.ledger().card_cordon(former.card).is_none()) {
        let record =
            CordonRecord { node: String::new(), card: Some(former.card), slot: None, ..cordon };
        draft.put(draft.now_ms, Record::Cordon(record));
    }
}

/// Moves a slot's cordon to the new address at which its card, or that card's replacement, has come.
pub(super) fn move_slot_cordon(draft: &mut Draft, from: &Slot, to: &str) {
    let cordon = draft.ledger().node(&from.node).and_then(|node| node.slot_cordon(from));
    if let Some(old) = cordon.cloned() {
        let new = CordonRecord { slot: Some(to.to_owned()), ..old.clone() };
        draft.remove(draft.now_ms, Record::Cordon(old));
        draft.put(draft.now_ms, Record::Cordon(new));
    }
}

/// Removes from stale nodes the cards that have appeared elsewhere, so that each card counts once.
pub(crate) fn drop_departed(draft: &mut Draft) {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    draft.revise(|draft| {
        for node in fleet.views(now_ms).filter(|node| node.stale) {
            let is_elsewhere = |slot: &&Slot| {
                let home = fleet.ledger.slots_of(slot.card).into_iter().next();
                is_present(slot)
                    && home.is_some_and(|home| home.node != slot.node && is_present(home))
            };
            let moved = node.slots().filter(|slot| fleet.ledger.has_moved(slot.card));
            for slot in moved.filter(is_elsewhere) {
                end_stay(draft, node.last_seen_ms().unwrap_or(now_ms), slot);
                draft.remove(now_ms, Record::Slot(slot.clone()));
                draft.log(node.name, Step::Resync(()));
            }
        }
    });
}

/// Records when the card left its slot, and what was last known of it.
pub(crate) fn end_stay(draft: &mut Draft, time_ms: i64, slot: &Slot) {
    if !is_present(slot) {
        return;
    }
    let mut card = card(draft, slot.card);
    let here = |stay: &&mut Stay| stay.node == slot.node && stay.slot == slot.facts.slot;
    card.stays.iter_mut().rfind(here).into_iter().for_each(|stay| stay.until_ms = Some(time_ms));
    let derived = draft.live().node(&slot.node).and_then(|live| live.derived(&slot.facts.slot));
    card.last_known = Some(Box::new(LastKnown {
        facts: slot.facts.clone(),
        ecc_corrected_lifetime: derived.and_then(|derived| derived.ecc_corrected_lifetime),
        ecc_uncorrected_lifetime: derived.and_then(|derived| derived.ecc_uncorrected_lifetime),
    }));
    draft.put(time_ms, Record::Card(card));
}
