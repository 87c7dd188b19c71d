//! Records each fault once, for its card, and keeps the recent ones in the current state.

use gpuinv_proto::v1::{Event, EventKind, Fault, FaultKind, Holder};

use super::jobs;
use crate::state::{
    Draft, events,
    record::{FaultRecord, Record, Slot},
};

/// Older faults leave the current state, and stay in the history. Each code has its own limit, so
/// that a frequent code does not push out a serious one.
const MAX_FAULTS_PER_CODE: usize = 16;
const MAX_FAULTS: usize = 256;
const MAX_NAMED_HOLDERS: usize = 3;

pub(crate) fn ingest(draft: &mut Draft, node: &str, fault: Fault) {
    let slot = draft.ledger().node(node).and_then(|node| node.slot(&fault.pci)).cloned();
    let boot_id = draft.ledger().node(node).and_then(|node| node.facts.boot_id.clone());
    ingest_for(draft, node, slot.as_deref(), boot_id, fault);
}

/// Ingests a fault of the card that was in `slot` during the boot `boot_id`.
pub(crate) fn ingest_for(
    draft: &mut Draft,
    node: &str,
    slot: Option<&Slot>,
    boot_id: Option<String>,
    fault: Fault,
) {
    let mut record =
        FaultRecord { node: node.to_owned(), card: slot.map(|slot| slot.card), fault, boot_id };
    let kept = draft.ledger().faults(&record.owner()).to_vec();
    let fault = &mut record.fault;
    if let Some(known) = kept.iter().find(|known| known.node == node && known.fault.id == fault.id)
    {
        if fault.count > known.fault.count || fault.fatal && !known.fault.fatal {
            (fault.first_time_ms, fault.count) =
                (known.fault.first_time_ms, fault.count.max(known.fault.count));
            draft.put(fault.last_time_ms, Record::Fault(record));
        }
        return;
    }
    let alike: Vec<_> = kept
        .iter()
        .filter(|old| (old.fault.kind, old.fault.code) == (fault.kind, fault.code))
        .collect();
    // Each boot keeps its last, so that a flood in one does not hide that the fault keeps returning.
    let has_successor = |at: &usize| {
        let later = alike[at + 1..].iter().map(|other| &other.boot_id);
        later.chain([&record.boot_id]).any(|boot_id| *boot_id == alike[*at].boot_id)
    };
    let oldest = if alike.len() >= MAX_FAULTS_PER_CODE {
        Some(alike[(0..alike.len()).find(has_successor).unwrap_or(0)])
    } else {
        kept.first().filter(|_| kept.len() >= MAX_FAULTS)
    };
    let time_ms = fault.first_time_ms;
    if let Some(oldest) = oldest {
        // An agent that lost its state reads the log again. This fault was recorded and evicted
        // before.
        if time_ms < oldest.fault.first_time_ms {
            return;
        }
        draft.remove(time_ms, Record::Fault(oldest.clone()));
    }
    let holders = jobs::note_fault(draft, node, slot.map(|slot| slot.card), time_ms);
    let summary = describe(fault) + &name_holders(&holders);
    let event = match slot {
        Some(slot) => events::gpu_event(EventKind::Fault, slot, time_ms, summary),
        None => events::node_event(EventKind::Fault, node, time_ms, summary),
    };
    draft.emit(Event {
        holders,
        pci: Some(fault.pci.clone()),
        new_value: Some(if fault.code == 0 { fault.kind().name() } else { fault.code.to_string() }),
        ..event
    });
    draft.put(time_ms, Record::Fault(record));
}

fn name_holders(holders: &[Holder]) -> String {
    let names = Vec::from_iter(holders.iter().take(MAX_NAMED_HOLDERS).map(Holder::describe));
    match holders.len() {
        0 => String::new(),
        1..=MAX_NAMED_HOLDERS => format!(" ({})", names.join(", ")),
        all => format!(" ({} and {} more)", names.join(", "), all - MAX_NAMED_HOLDERS),
    }
}

pub(crate) fn describe(fault: &Fault) -> String {
    let times = if fault.count > 1 { format!(", {} times", fault.count) } else { String::new() };
    let words = fault.message.as_ref().map(|words| format!(": {words}")).unwrap_or_default();
    format!("{}{times}{words}", name(fault))
}

pub(crate) fn name(fault: &Fault) -> String {
    match fault.kind() {
        FaultKind::Xid | FaultKind::Unspecified => format!("Xid {}", fault.code),
        FaultKind::Sxid => format!("SXid {}", fault.code),
        FaultKind::Reset => "a reset".to_owned(),
        FaultKind::ResetFailed => "a failed reset".to_owned(),
        FaultKind::Wedged => "a wedged GPU".to_owned(),
        FaultKind::Hang => "a job's hang".to_owned(),
        FaultKind::PcieUnrecovered => "an unrecovered PCIe error".to_owned(),
    }
}
