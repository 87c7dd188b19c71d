//! Finds the cordons that wait for tests, and whose cards have now passed them.

use gpuinv_proto::v1::GpuState;

use super::SpeedNorms;
use crate::{
    ops::cordons::CordonTarget,
    state::{
        Fleet,
        record::{CordonRecord, Slot},
        view::NodeView,
    },
};

pub(super) fn verified_cordons<'a>(
    fleet: &'a Fleet,
    speeds: &SpeedNorms<'a>,
    now_ms: i64,
) -> Vec<CordonTarget> {
    let waits = |record: &&CordonRecord| record.cordon.until_verified;
    let passes = |slot: &'a Slot, record: &CordonRecord| {
        let node = fleet.view(&slot.node, now_ms).filter(|node| !node.stale);
        node.is_some_and(|node| has_passed(node, slot, record.cordon.since_ms))
            // One run that falls short is no finding yet, but it is no pass either.
            && speeds.short_speeds(slot, 1).is_empty()
    };
    let mut verified = Vec::new();
    for node in fleet.views(now_ms) {
        if let Some(record) = node.state.cordon.as_deref().filter(waits) {
            let mut in_service = node.slots().filter(|slot| !fleet.ledger.is_retired(slot.card));
            // A card that was put into another node is not listed as missing here.
            let needed = node.state.expected_gpus().unwrap_or(record.gpu_count).max(1);
            if fleet.ledger.gpus_in_service(node.state) >= needed
                && in_service.all(|slot| passes(slot, record))
            {
                verified.push(CordonTarget::Node(node.name.to_owned()));
            }
        }
        for record in node.state.slot_cordons.iter().map(|record| &**record).filter(waits) {
            if let Some(slot) = node.state.slot(record.slot()).filter(|slot| passes(slot, record)) {
                verified.push(CordonTarget::of_slot(slot));
            }
        }
    }
    for (card, record) in fleet.ledger.card_cordons().filter(|(_, record)| waits(record)) {
        if fleet.ledger.slots_of(card).first().is_some_and(|slot| passes(slot, record)) {
            verified.push(CordonTarget::Card(card));
        }
    }
    verified
}

/// Whether the card passed the full tests in this slot, in a run that began after `since_ms`, and no bad
/// run stands.
fn has_passed(node: NodeView, slot: &Slot, since_ms: i64) -> bool {
    let ledger = node.ledger();
    let Some((card, diag)) = ledger.card(slot.card).zip(ledger.card_diag(slot.card)) else {
        return false;
    };
    let arrived_ms = card.stays.last().map_or(i64::MAX, |stay| stay.since_ms);
    matches!(slot.facts.state(), GpuState::Ok | GpuState::Suspended)
        && card.lives_in(&slot.node, &slot.facts.slot)
        && diag.verified_ms >= since_ms.max(arrived_ms)
        && diag.failed.is_none()
        && diag.slow.is_none()
}
