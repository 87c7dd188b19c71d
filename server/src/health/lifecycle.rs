//! The course of a finding: it opens, changes, and closes, without flapping.

use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{Event, EventKind, Finding, Health, Muting};
use xxhash_rust::xxh3::xxh3_64;

use super::{Found, rules::Check};
use crate::state::{
    Draft, events,
    record::{FindingRecord, Record},
    view::NodeView,
};

/// A finding that comes back within this long of closing is flapping.
const REMEMBERED: i64 = 10 * MINUTE;
/// A flapping finding closes only when its cause has been gone for this long.
const CALM: i64 = 2 * MINUTE;

pub(super) fn follow(draft: &mut Draft, node: NodeView, found: Vec<Found>) {
    let found: Vec<_> = found.into_iter().map(|found| record(node, found)).collect();
    let known = &node.state.findings;
    for old in known.iter().filter(|old| found.iter().all(|new| new.identity() != old.identity())) {
        cause_is_gone(draft, node, old);
    }
    for new in found {
        let old = known.iter().find(|old| old.identity() == new.identity());
        // All that is known of a stale node is old, so only what is grave is worth raising.
        let minor = new.finding.severity() == Health::Warning && new.finding.rule != "node_stale";
        if !(node.state.stale && minor) {
            cause_is_there(draft, node, old.map(|old| &**old), new);
        }
    }
}

fn record(node: NodeView, (rule, slot, symptom): Found) -> FindingRecord {
    FindingRecord {
        finding: Finding {
            node: node.name.to_owned(),
            pci: slot.map_or(symptom.pci, |slot| slot.facts.pci.clone()),
            card_id: slot.map(|slot| slot.card),
            rule: rule.name.to_owned(),
            severity: symptom.severity.unwrap_or(rule.severity).into(),
            since_ms: symptom.since_ms,
            summary: symptom.summary,
            evidence: symptom.evidence,
            action: symptom.action.unwrap_or(rule.action).to_owned(),
            muting: Muting::Unspecified.into(),
        },
        detail: symptom.detail,
        fingerprint: xxh3_64(symptom.fingerprint.as_bytes()),
        latest_ms: symptom.latest_ms,
        affects_gpus: matches!(rule.check, Check::NodeAndItsGpus(_)),
        ..FindingRecord::default()
    }
}

fn cause_is_there(
    draft: &mut Draft,
    node: NodeView,
    old: Option<&FindingRecord>,
    mut new: FindingRecord,
) {
    let mut observed_ms = new.finding.since_ms.min(draft.now_ms);
    if let Some(old) = old {
        let still_resolved = old.fingerprint == new.fingerprint
            && (old.finding.muting() == Muting::Accepted || old.latest_ms == new.latest_ms);
        if still_resolved {
            new.finding.muting = old.finding.muting;
        }
        if !old.closed && new.finding.muting == old.finding.muting {
            new.finding.since_ms = old.finding.since_ms;
        }
        new.flapping = old.flapping || old.closed;
        observed_ms = draft.now_ms;
    }
    let open = old.filter(|old| old.counts());
    new.suppressed =
        node.cordon(new.finding.card_id).is_some() && open.is_none_or(|old| old.suppressed);
    if old == Some(&new) {
        return;
    }
    let was_told = open.is_some_and(|old| {
        old.finding.severity >= new.finding.severity && old.suppressed == new.suppressed
    });
    if new.counts() && !was_told {
        draft.emit(event(EventKind::FindingOpened, node, &new, observed_ms));
    }
    draft.put(observed_ms, Record::Finding(new));
}

fn cause_is_gone(draft: &mut Draft, node: NodeView, old: &FindingRecord) {
    let now_ms = draft.now_ms;
    let card_has_left = old.finding.card_id.is_some_and(|card| node.state.slot_of(card).is_none());
    if node.state.stale && !old.closed && !card_has_left {
        return;
    }
    let gone_ms = old.gone_ms.unwrap_or(now_ms);
    let closed = old.closed || !old.flapping || card_has_left || (now_ms - gone_ms).abs() >= CALM;
    if closed && old.counts() {
        draft.emit(event(EventKind::FindingClosed, node, old, now_ms));
    }
    let forgotten = match old.finding.muting() {
        Muting::Accepted => false,
        Muting::Cleared => true,
        _ => closed && (now_ms - gone_ms).abs() >= REMEMBERED,
    };
    let new = FindingRecord { gone_ms: Some(gone_ms), closed, ..old.clone() };
    if forgotten || card_has_left {
        draft.remove(now_ms, Record::Finding(new));
    } else if new != *old {
        draft.put(now_ms, Record::Finding(new));
    }
}

pub(crate) fn event(
    kind: EventKind,
    node: NodeView,
    record: &FindingRecord,
    time_ms: i64,
) -> Event {
    let mut finding = record.finding.clone();
    // Whoever was told that it opened must be told that it is over, cordon or not.
    if record.suppressed {
        finding.set_muting(Muting::Cordoned);
    }
    let summary = match kind {
        EventKind::FindingOpened => {
            format!("{}: {}; {}", finding.severity().name(), finding.summary, finding.evidence)
        }
        _ => format!("over: {}", finding.summary),
    };
    let card = finding.card_id.and_then(|card| node.ledger().card(card));
    Event {
        pci: finding.pci.clone(),
        card_id: finding.card_id,
        uuid: card.and_then(|card| card.uuid.clone()),
        serial: card.and_then(|card| card.serial.clone()),
        finding: Some(finding),
        ..events::node_event(kind, node.name, time_ms, summary)
    }
}
