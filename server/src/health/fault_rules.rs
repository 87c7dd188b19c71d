//! Rules that judge the faults that drivers have logged.

use std::collections::{BTreeMap, BTreeSet};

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

/// A card's recent faults, oldest first.
fn of_card<'a>(context: Context<'a>, slot: &Slot) -> &'a [FaultRecord] {
    context.fleet.ledger.faults(&FaultOwner::Card(slot.card))
}

pub(super) fn xids<'a>(context: Context<'a>, slot: &'a Slot) -> Vec<Problem> {
    let xids = of_card(context, slot).iter().filter(|record| record.fault.kind() == FaultKind::Xid);
    let verified_ms = || {
        let diag = context.fleet.ledger.card_diag(slot.card)?;
        // As for a cordon, a run in which a speed falls short is no pass.
        let is_short = diag.is_just_verified() && !context.speeds.short_speeds(slot, 1).is_empty();
        (!is_short).then_some(diag.verified_ms)
    };
    // A reset leaves no trace, but a pass of the full tests shows that the GPU works again.
    let is_mended = |record: &FaultRecord| {
        context.policy.class_of(&record.fault) == XidClass::Reset
            && Some(record.fault.last_time_ms) < verified_ms()
    };
    problems(context, xids.filter(|record| !is_mended(record)))
        .into_iter()
        .map(|(_, problem)| problem)
        .collect()
}

pub(super) fn others(context: Context, slot: &Slot) -> Vec<Problem> {
    let others = unrecovered(context, slot).filter(|record| record.fault.kind() != FaultKind::Xid);
    problems(context, others).into_iter().map(|(_, problem)| problem).collect()
}

/// A card's faults, but for the failed resets that the driver tried again with success.
pub(super) fn unrecovered<'a>(
    context: Context<'a>,
    slot: &Slot,
) -> impl Iterator<Item = &'a FaultRecord> + use<'a> {
    let records = of_card(context, slot);
    records.iter().filter(move |record| {
        let is_retry = |other: &FaultRecord| {
            (other.fault.kind(), &other.boot_id) == (FaultKind::Reset, &record.boot_id)
                && other.fault.last_time_ms > record.fault.last_time_ms
        };
        record.fault.kind() != FaultKind::ResetFailed || !records.iter().any(is_retry)
    })
}

pub(super) fn on_switches(context: Context) -> Vec<(String, Problem)> {
    let Context { node, fleet, .. } = context;
    // The machine may have had another name earlier in this boot.
    let card = node.slots().next().and_then(|slot| fleet.ledger.card(slot.card));
    let stays = card.iter().flat_map(|card| &card.stays);
    let names = BTreeSet::from_iter(stays.map(|stay| stay.node.as_str()).chain([node.name]));
    let records =
        names.into_iter().flat_map(|name| fleet.ledger.faults(&FaultOwner::Node(name.to_owned())));
    // The node also owns the Xids of GPUs that are in no slot. Those say nothing about its other GPUs.
    problems(context, records.filter(|record| record.fault.kind() == FaultKind::Sxid))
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
            _ if !node.is_of_this_boot(record) => continue,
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
