//! Rules that judge the faults that drivers have logged.

use std::collections::BTreeMap;

use gpuinv_model::{PciAddress, time::DAY};
use gpuinv_proto::v1::{Fault, Health};

use super::{Case, Symptom};
use crate::{
    ingest::faults::describe,
    policy::XidClass,
    state::{ledger::FaultOwner, record::Slot},
};

/// A warning that has not come again for this long is over.
const WARNING_LASTS: i64 = DAY;

pub(super) fn on_gpu(case: Case, slot: &Slot) -> Vec<Symptom> {
    symptoms(case, &FaultOwner::Card(slot.card))
}

pub(super) fn on_switches(case: Case) -> Vec<Symptom> {
    let mut symptoms = symptoms(case, &FaultOwner::Node(case.node.name.to_owned()));
    // An Xid of a GPU that is in no slot says nothing of the others.
    symptoms.retain(|symptom| symptom.summary.starts_with("SXid"));
    symptoms
}

/// One for each device and code, from the faults of this boot.
fn symptoms(Case { fleet, node, policy, now_ms, .. }: Case, owner: &FaultOwner) -> Vec<Symptom> {
    let mut by_code = BTreeMap::<_, Symptom>::new();
    for record in fleet.ledger.faults(owner) {
        let (fault, class) = (&record.fault, policy.class_of(&record.fault));
        let (severity, action) = match class {
            _ if record.node != node.name || record.boot_id != node.state.facts.boot_id => continue,
            XidClass::Reboot => (Health::Critical, Some("Drain the node, and reboot it.")),
            XidClass::Reset if record.card.is_none() => (Health::Critical, None),
            XidClass::Reset => (
                Health::Critical,
                Some("Drain the GPU and reset it, then `gpuinv resolve` this; or reboot."),
            ),
            XidClass::Warning if now_ms - fault.last_time_ms <= WARNING_LASTS => {
                (Health::Warning, None)
            }
            XidClass::Warning | XidClass::Ignore => continue,
        };
        let name = describe(&Fault { kind: fault.kind, code: fault.code, ..Fault::default() });
        let pci = fault.pci.parse::<PciAddress>().map(|pci| pci.to_string()).unwrap_or_default();
        let symptom = by_code.entry((pci.clone(), fault.code)).or_insert_with(|| Symptom {
            severity: Some(severity),
            action,
            detail: format!("{pci}/{}", fault.code),
            pci: Some(pci),
            ..Symptom::new(fault.first_time_ms, format!("{name} was logged"), "")
        });
        (symptom.evidence, symptom.latest_ms) = (describe(fault), fault.last_time_ms);
    }
    by_code.into_values().collect()
}
