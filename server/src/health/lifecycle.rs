//! Opens, updates and closes findings, and damps those that flap.

use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{Event, EventKind, Finding, Health, Muting};
use xxhash_rust::xxh3::xxh3_64;

use super::{Detection, PortSubject, Problem, Rule, Subject, breakdowns};
use crate::{
    ingest::jobs,
    state::{
        Draft, events,
        record::{FindingRecord, Record, Slot},
        view::NodeView,
    },
};

/// A finding that comes back within this long of closing is flapping.
const FLAP_WINDOW: i64 = 10 * MINUTE;
/// A flapping finding closes only when its cause has been gone for this long.
const MIN_QUIET_TIME: i64 = 2 * MINUTE;

/// Brings a node's findings into line with what the rules have just detected.
pub(super) fn update(draft: &mut Draft, node: NodeView, detections: Vec<Detection>) {
    let found: Vec<_> = detections
        .into_iter()
        .map(|detection| {
            let Problem { opens_ms, is_breakdown, .. } = detection.problem;
            (detection.flags, opens_ms, is_breakdown, to_record(node, detection))
        })
        .collect();
    let known = &node.state.findings;
    for old in known {
        if found.iter().all(|(.., new)| new.identity() != old.identity()) {
            close_or_forget(draft, node, old);
        }
    }
    for (flags, opens_ms, is_breakdown, new) in found {
        // A stale node's data is old, so only its critical findings are opened or updated.
        let is_warning = new.finding.severity() == Health::Warning;
        if node.state.stale && is_warning && !flags.warns_while_stale {
            continue;
        }
        let old = known.iter().find(|old| old.identity() == new.identity());
        if opens_ms <= Some(draft.now_ms) || old.is_some_and(|old| !old.closed) {
            if is_breakdown && !is_warning {
                breakdowns::note(draft, node, &new.finding);
                jobs::note_breakdown(draft, node.name, new.finding.card_id, new.finding.since_ms);
            }
            open_or_update(draft, node, old.map(|old| &**old), new);
        } else if let Some(old) = old {
            close_or_forget(draft, node, old);
        }
    }
}

fn to_record(node: NodeView, detection: Detection) -> FindingRecord {
    let Detection { rule, flags, subject, problem } = detection;
    let mut record = FindingRecord {
        finding: Finding {
            node: node.name.to_owned(),
            rule: rule.to_owned(),
            severity: problem.severity.unwrap_or_default().into(),
            since_ms: problem.since_ms,
            summary: problem.summary,
            evidence: problem.evidence,
            action: problem.action.unwrap_or_default().to_owned(),
            ..Finding::default()
        },
        detail: problem.detail,
        fingerprint: xxh3_64(problem.fingerprint.as_bytes()),
        latest_ms: problem.latest_ms,
        affects_gpus: flags.affects_gpus,
        ..FindingRecord::default()
    };
    match subject {
        Subject::Node => {}
        Subject::Gpu(slot) => {
            record.finding.pci = slot.facts.pci.clone();
            record.finding.card_id = Some(slot.card);
        }
        Subject::Switch { pci } => record.finding.pci = Some(pci),
        Subject::Port(PortSubject { port, nearest }) => {
            record.finding.pci = Some(port.pci.clone());
            record.finding.port = Some(port.name());
            record.detail = format!("{}/{}/{}", port.pci, port.port, record.detail);
            record.finding.evidence += &name_nearest(&nearest);
            record.affected_cards = nearest.iter().map(|slot| slot.card).collect();
        }
    }
    record
}

fn name_nearest(gpus: &[&Slot]) -> String {
    let name = |slot: &&Slot| {
        let serial = slot.facts.serial.as_ref().map(|serial| format!(" (serial {serial})"));
        format!("{}{}", slot.facts.slot, serial.unwrap_or_default())
    };
    match gpus.len() {
        0 => String::new(),
        1 | 2 => format!("; it serves {}", Vec::from_iter(gpus.iter().map(name)).join(" and ")),
        count => format!("; it serves {count} GPUs"),
    }
}

/// Whether the source that would show that the finding's cause is gone does not answer.
fn lacks_evidence(node: NodeView, record: &FindingRecord) -> bool {
    let slot = record.finding.card_id.and_then(|card| node.state.slot_of(card));
    let needs_driver =
        Rule::named(&record.finding.rule).is_some_and(|rule| rule.flags.needs_driver);
    node.state.stale || needs_driver && slot.is_some_and(|slot| node.is_silent(slot))
}

fn open_or_update(
    draft: &mut Draft,
    node: NodeView,
    old: Option<&FindingRecord>,
    mut new: FindingRecord,
) {
    let mut observed_ms = new.finding.since_ms.min(draft.now_ms);
    if let Some(old) = old {
        // More of a warning's evidence is what was accepted. More of a critical one's is a new fault.
        let may_recur =
            old.finding.muting() == Muting::Accepted && new.finding.severity() == Health::Warning;
        let still_resolved = old.fingerprint == new.fingerprint
            && old.finding.severity >= new.finding.severity
            && (may_recur || old.latest_ms == new.latest_ms);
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
    let was_announced = open.is_some_and(|old| {
        old.finding.severity >= new.finding.severity && old.suppressed == new.suppressed
    });
    if new.counts() && !was_announced {
        draft.emit(event(EventKind::FindingOpened, node, &new, observed_ms));
    }
    draft.put(observed_ms, Record::Finding(new));
}

/// Handles a finding whose cause is gone. A closed record is kept for `FLAP_WINDOW`, to detect flapping.
fn close_or_forget(draft: &mut Draft, node: NodeView, old: &FindingRecord) {
    let now_ms = draft.now_ms;
    let card_has_left = old.finding.card_id.is_some_and(|card| node.state.slot_of(card).is_none());
    if !old.closed && !card_has_left && lacks_evidence(node, old) {
        return;
    }
    let gone_ms = old.gone_ms.unwrap_or(now_ms);
    let closed =
        old.closed || !old.flapping || card_has_left || (now_ms - gone_ms).abs() >= MIN_QUIET_TIME;
    if closed && old.counts() {
        draft.emit(event(EventKind::FindingClosed, node, old, now_ms));
    }
    let forgotten = match old.finding.muting() {
        Muting::Accepted => false,
        Muting::Cleared => true,
        _ => closed && (now_ms - gone_ms).abs() >= FLAP_WINDOW,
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
    let mut finding = node.identify(&record.finding);
    // Mute by `suppressed`, not by the present cordon: if a finding's opening was announced, its
    // closing must be too.
    if record.suppressed {
        finding.set_muting(Muting::Cordoned);
    }
    let summary = match kind {
        EventKind::FindingOpened => {
            format!("{}: {}; {}", finding.severity().name(), finding.summary, finding.evidence)
        }
        _ => format!("over: {}", finding.summary),
    };
    Event {
        pci: finding.pci.clone(),
        card_id: finding.card_id,
        uuid: finding.uuid.clone(),
        serial: finding.serial.clone(),
        finding: Some(finding),
        ..events::node_event(kind, node.name, time_ms, summary)
    }
}
