//! Rules that judge the faults that drivers have logged.

use std::collections::BTreeMap;

use gpuinv_model::{PciAddress, time::DAY};
use gpuinv_proto::v1::{Fault, FaultKind, Health};

use super::{Context, Problem};
use crate::{
    ingest::faults::describe,
    policy::XidClass,
    state::{
        ledger::FaultOwner,
        record::{FaultRecord, Slot},
    },
};

/// A warning closes when its Xid has not been logged again for this long.
const WARNING_LIFETIME: i64 = DAY;

pub(super) fn on_gpu(context: Context, slot: &Slot) -> Vec<Problem> {
    let records = context.fleet.ledger.faults(&FaultOwner::Card(slot.card));
    problems(context, records.iter()).into_iter().map(|(_, problem)| problem).collect()
}

pub(super) fn on_switches(context: Context) -> Vec<(String, Problem)> {
    let records = context.fleet.ledger.faults(&FaultOwner::Node(context.node.name.to_owned()));
    // The node also owns the Xids of GPUs that are in no slot. Those say nothing about its other GPUs.
    problems(context, records.iter().filter(|record| record.fault.kind() == FaultKind::Sxid))
}

/// One problem for each device and code among the faults of this boot, with the device's PCI address.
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
        let name = describe(&Fault { kind: fault.kind, code: fault.code, ..Fault::default() });
        let pci = fault.pci.parse::<PciAddress>().map(|pci| pci.to_string()).unwrap_or_default();
        let problem = by_code.entry((pci.clone(), fault.code)).or_insert_with(|| Problem {
            severity: Some(severity),
            action,
            detail: format!("{pci}/{}", fault.code),
            ..Problem::new(fault.first_time_ms, format!("{name} was logged"), "")
        });
        problem.evidence = describe(fault);
        problem.latest_ms = fault.last_time_ms;
    }
    by_code.into_iter().map(|((pci, _), problem)| (pci, problem)).collect()
}
