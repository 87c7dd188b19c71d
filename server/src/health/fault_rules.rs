//! Rules that judge the faults that drivers have logged.

use std::collections::BTreeMap;

use gpuinv_model::{PciAddress, time::DAY};
use gpuinv_proto::v1::{FaultKind, Health};

use super::{Context, Problem};
use crate::{
    ingest::faults::{describe, name},
    policy::XidClass,
    state::{
        ledger::FaultOwner,
        record::{FaultRecord, Slot},
    },
};

/// A warning closes when its fault has not been logged again for this long.
const WARNING_LIFETIME: i64 = DAY;
/// Critical faults in this many boots, within this time, show that a reboot does not mend the card.
const REPEATED_BOOTS: usize = 3;
const REPEATED_WITHIN: i64 = 30 * DAY;

/// A card's recent faults, oldest first.
fn of_card<'a>(context: Context<'a>, slot: &Slot) -> &'a [FaultRecord] {
    context.fleet.ledger.faults(&FaultOwner::Card(slot.card))
}

pub(super) fn xids(context: Context, slot: &Slot) -> Vec<Problem> {
    let xids = of_card(context, slot).iter().filter(|record| record.fault.kind() == FaultKind::Xid);
    let verified_ms = context.fleet.ledger.card_diag(slot.card).map(|diag| diag.verified_ms);
    // A reset leaves no trace, but a pass of the full tests shows that the GPU works again.
    let is_mended = |record: &FaultRecord| {
        context.policy.class_of(&record.fault) == XidClass::Reset
            && Some(record.fault.last_time_ms) < verified_ms
    };
    problems(context, xids.filter(|record| !is_mended(record)))
        .into_iter()
        .map(|(_, problem)| problem)
        .collect()
}

pub(super) fn others(context: Context, slot: &Slot) -> Vec<Problem> {
    let records = of_card(context, slot);
    let resets = records.iter().filter(|record| record.fault.kind() == FaultKind::Reset);
    let recovered_ms = resets.map(|record| record.fault.last_time_ms).max();
    let others = records.iter().filter(|record| match record.fault.kind() {
        FaultKind::Xid => false,
        // The driver tries again after a reset has failed.
        FaultKind::ResetFailed => Some(record.fault.last_time_ms) >= recovered_ms,
        _ => true,
    });
    problems(context, others).into_iter().map(|(_, problem)| problem).collect()
}

pub(super) fn on_switches(context: Context) -> Vec<(String, Problem)> {
    let records = context.fleet.ledger.faults(&FaultOwner::Node(context.node.name.to_owned()));
    // The node also owns the Xids of GPUs that are in no slot. Those say nothing about its other GPUs.
    problems(context, records.iter().filter(|record| record.fault.kind() == FaultKind::Sxid))
}

pub(super) fn repeated(context: Context, slot: &Slot) -> Option<Problem> {
    let is_critical =
        |record: &&FaultRecord| context.policy.class_of(&record.fault) >= XidClass::Reset;
    // The last critical fault of each boot.
    let mut boots = Vec::<&FaultRecord>::new();
    for record in of_card(context, slot).iter().filter(is_critical) {
        boots.retain(|other| other.boot_id != record.boot_id);
        boots.push(record);
    }
    let run = boots.array_windows::<REPEATED_BOOTS>().rfind(|[first, .., last]| {
        last.fault.first_time_ms - first.fault.last_time_ms <= REPEATED_WITHIN
    })?;
    let [.., last] = run;
    let names = run.map(|record| name(&record.fault)).join(", ");
    let evidence = format!("in {REPEATED_BOOTS} boots it logged: {names}");
    let problem =
        Problem::new(last.fault.first_time_ms, "a card's faults keep returning", evidence);
    Some(Problem { latest_ms: last.fault.last_time_ms, ..problem })
}

/// One problem for each device and kind of fault in this boot, with the device's PCI address.
fn problems<'a>(
    Context { node, policy, now_ms, .. }: Context,
    records: impl Iterator<Item = &'a FaultRecord>,
) -> Vec<(String, Problem)> {
    let mut by_code = BTreeMap::<_, Problem>::new();
    for record in records {
        let (fault, class) = (&record.fault, policy.class_of(&record.fault));
        let (severity, action) = match class {
            _ if record.node != node.name || record.boot_id != node.state.facts.boot_id => continue,
            XidClass::Reboot => (Health::Critical, Some("Drain the node, and reboot it.")),
            XidClass::Reset if record.card.is_none() => (Health::Critical, None),
            XidClass::Reset => (
                Health::Critical,
                Some("Drain the GPU and reset it, then `gpuinv resolve` this; or reboot."),
            ),
            XidClass::Warning if now_ms - fault.last_time_ms <= WARNING_LIFETIME => {
                (Health::Warning, None)
            }
            XidClass::Warning | XidClass::Ignore => continue,
        };
        let pci = fault.pci.parse::<PciAddress>().map(|pci| pci.to_string()).unwrap_or_default();
        let code = if fault.code == 0 { fault.kind().name() } else { fault.code.to_string() };
        let problem = by_code.entry((pci.clone(), code.clone())).or_insert_with(|| Problem {
            action,
            detail: format!("{pci}/{code}"),
            ..Problem::new(fault.first_time_ms, format!("{} was logged", name(fault)), "")
        });
        problem.severity = problem.severity.max(Some(severity));
        problem.evidence = describe(fault);
        problem.latest_ms = fault.last_time_ms;
    }
    by_code.into_iter().map(|((pci, _), problem)| (pci, problem)).collect()
}
