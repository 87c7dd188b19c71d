//! Finds the cards whose critical faults keep returning, though each reboot seems to mend them.
//!
//! Logged faults are in the ledger anyway. Those that only a finding shows are noted on the card.

use gpuinv_model::time::DAY;
use gpuinv_proto::v1::Finding;

use super::{Context, Problem, fault_rules};
use crate::{
    ingest::faults::name,
    policy::XidClass,
    state::{
        Draft,
        record::{Breakdown, Card, Record, Slot},
        view::NodeView,
    },
};

/// Breakdowns in this many boots, within this time, show that a reboot does not mend the card.
const BOOTS: usize = 3;
const WITHIN: i64 = 30 * DAY;

/// Notes a boot's first such finding, unless somebody has cordoned the card to work on it.
pub(super) fn note(draft: &mut Draft, node: NodeView, finding: &Finding) {
    let card = finding.card_id.and_then(|card| draft.ledger().card(card));
    let Some(card) = card.filter(|_| node.cordon(finding.card_id).is_none()) else { return };
    let boot_id = node.state.facts.boot_id.clone();
    if card.breakdowns.iter().all(|old| old.boot_id != boot_id) {
        let mut card = Card::clone(card);
        let (time_ms, name) = (finding.since_ms, finding.rule.clone());
        card.breakdowns.push(Breakdown { boot_id, time_ms, name });
        card.breakdowns.drain(..card.breakdowns.len().saturating_sub(BOOTS));
        draft.put(draft.now_ms, Record::Card(card));
    }
}

pub(super) fn repeated(context: Context, slot: &Slot) -> Option<Problem> {
    let logged = fault_rules::unrecovered(context, slot)
        .filter(|record| context.policy.class_of(&record.fault) >= XidClass::Reset)
        .map(|record| Breakdown {
            boot_id: record.boot_id.clone(),
            time_ms: record.fault.last_time_ms,
            name: name(&record.fault),
        });
    // The last of each boot. One that was logged says more than a finding.
    let mut boots = context.fleet.ledger.card(slot.card)?.breakdowns.clone();
    for breakdown in logged {
        boots.retain(|other| other.boot_id != breakdown.boot_id);
        boots.push(breakdown);
    }
    // A pass between two failures hides as much as a reboot does.
    let failures =
        context.fleet.ledger.card_diag(slot.card).into_iter().flat_map(|it| &it.failures_ms);
    let failure = |&time_ms| Breakdown { boot_id: None, time_ms, name: "a failed test".to_owned() };
    if failures.clone().count() >= BOOTS {
        boots.extend(failures.map(failure));
    }
    boots.sort_by_key(|breakdown| breakdown.time_ms);
    let run = boots
        .array_windows::<BOOTS>()
        .rfind(|[first, .., last]| last.time_ms - first.time_ms <= WITHIN)?;
    let [.., last] = run;
    let names = run.each_ref().map(|breakdown| breakdown.name.as_str()).join(", ");
    let evidence = format!("it failed {BOOTS} times, and seemed mended in between: {names}");
    let problem = Problem::new(last.time_ms, "a card's faults keep returning", evidence);
    Some(Problem { latest_ms: last.time_ms, ..problem })
}
