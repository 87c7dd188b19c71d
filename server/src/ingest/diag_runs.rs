//! Makes each run of the tests an event of its card, and updates the card's summary.

use gpuinv_model::diag;
use gpuinv_proto::v1::{DiagRun, Event, EventKind};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    ops::leases,
    state::{
        Draft, Ledger, MAX_CLOCK_SPREAD, events,
        record::{Card, CardDiag, Record},
    },
};

/// Records the runs of one message, and ends the lease that asked for them. A run of a card
/// that the node never reported is dropped.
pub(crate) fn ingest(
    draft: &mut Draft,
    node: &str,
    runs: Vec<DiagRun>,
    correct_time: impl Fn(i64) -> i64,
) {
    let lease = runs.iter().find_map(|run| draft.ledger().lease(run.lease_id.as_ref()?)).cloned();
    draft.revise(|draft| {
        for mut run in runs {
            run.start_ms = correct_time(run.start_ms);
            run.end_ms = correct_time(run.end_ms).max(run.start_ms);
            if let Some(card) = find_card(draft.ledger(), node, &run).cloned() {
                record(draft, node, &card, run);
            }
        }
    });
    // A node must not be able to end any other lease.
    if let Some(lease) = lease.filter(|lease| lease.tested_node() == Some(node)) {
        leases::end(draft, (*lease).clone(), "ended with its tests", "");
    }
}

/// The card that was tested. It is always one that has been in this node.
fn find_card<'a>(ledger: &'a Ledger, node: &str, run: &DiagRun) -> Option<&'a Card> {
    let occupant = ledger.node(node).and_then(|state| ledger.card(state.slot(&run.slot)?.card));
    let named = run.uuid.iter().flat_map(|uuid| ledger.cards_named(uuid));
    let by_uuid = occupant.into_iter().chain(named).find(|card| {
        run.uuid.is_some()
            && card.uuid == run.uuid
            && card.stays.iter().any(|stay| stay.node == node)
    });
    let by_slot = occupant.filter(|card| {
        let stay = card.stays.iter().rfind(|stay| stay.since_ms <= run.start_ms);
        let was_there = stay.is_some_and(|stay| stay.node == node && stay.slot == run.slot);
        was_there && (card.uuid.is_none() || run.uuid.is_none())
    });
    by_uuid.or(by_slot).map(|card| &**card)
}

pub(crate) fn record(draft: &mut Draft, node: &str, card: &Card, run: DiagRun) {
    let empty = CardDiag { card: card.id, ..CardDiag::default() };
    let old = draft.ledger().card_diag(card.id).unwrap_or(&empty);
    let mut new = old.clone();
    new.redate_future(draft.now_ms + MAX_CLOCK_SPREAD, run.start_ms - 1);
    new.add(&run, xxh3_64(format!("{node}/{}", run.slot).as_bytes()));
    if new != *old {
        draft.put(new.last_ms, Record::CardDiag(new));
    }
    let verdict = diag::verdict(&run).name();
    let reason = diag::reason(&run).map(|reason| format!("; {reason}")).unwrap_or_default();
    let summary = format!("{} tests: {verdict}{reason}", run.level().name());
    let event = events::node_event(EventKind::Diag, node, run.end_ms, summary);
    draft.emit(Event {
        pci: Some(run.slot.clone()).filter(|slot| slot.contains(':')),
        card_id: Some(card.id),
        uuid: card.uuid.clone(),
        serial: card.serial.clone(),
        new_value: Some(verdict),
        diag_run: Some(Box::new(run)),
        ..event
    });
}
