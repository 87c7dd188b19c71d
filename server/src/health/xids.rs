//! What the driver's fault codes mean for a GPU. The classes follow the actions in NVIDIA's Xid catalog.

use std::collections::BTreeMap;

use clap::ValueEnum;
use gpuinv_model::time::DAY;
use gpuinv_proto::v1::{Fault, FaultKind, Health};

use super::{Case, Symptom};
use crate::{
    fleet::{faults::describe, ledger::FaultOwner, record::Slot},
    policy::Policy,
};

/// A warning that has not come again for this long is over.
const WARNING_LASTS: i64 = DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum XidClass {
    /// An application's own fault, or a mere notice.
    Ignore,
    Warning,
    /// Critical until the GPU is reset.
    #[value(alias = "critical")]
    Reset,
    /// Critical until the node is rebooted.
    Reboot,
}

impl XidClass {
    fn of(fault: &Fault, policy: &Policy) -> Self {
        let overridden = policy.xids.iter().rfind(|(code, _)| *code == fault.code);
        match (overridden, fault.code) {
            (Some(&(_, class)), _) => class,
            _ if fault.kind() == FaultKind::Sxid => {
                if fault.fatal {
                    Self::Reset
                } else {
                    Self::Ignore
                }
            }
            // The application must be restarted, and the GPU is fine.
            (
                _,
                8
                | 11
                | 13
                | 25
                | 31
                | 32
                | 39..=41
                | 60
                | 68..=72
                | 75..=77
                | 80
                | 82..=86
                | 88
                | 89,
            ) => Self::Ignore,
            (_, 94 | 96..=105 | 126..=135 | 139) => Self::Ignore,
            // Nothing need be done, or another Xid or the recovery action says what.
            (_, 14 | 37 | 38 | 43..=45 | 63 | 66 | 67 | 92 | 93 | 106..=108 | 121 | 137 | 141) => {
                Self::Ignore
            }
            (_, 152..=154 | 157 | 160 | 161) => Self::Ignore,
            (_, 144..=150) if !fault.fatal => Self::Ignore,
            (_, 46 | 48 | 62 | 64 | 74 | 95 | 109 | 110 | 119 | 120 | 136 | 140 | 143..=150) => {
                Self::Reset
            }
            (_, 155 | 156 | 158 | 171 | 172) => Self::Reset,
            (_, 79 | 151) => Self::Reboot,
            _ => Self::Warning,
        }
    }

    pub(crate) fn parse_override(text: &str) -> Result<(u32, Self), String> {
        let read = |(code, class): (&str, &str)| {
            Some((code.trim().parse().ok()?, Self::from_str(class.trim(), true).ok()?))
        };
        text.split_once('=')
            .and_then(read)
            .ok_or_else(|| "write CODE=ignore, warning, reset or reboot, as in 94=reset".to_owned())
    }
}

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
        let (fault, class) = (&record.fault, XidClass::of(&record.fault, policy));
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
        let pci = fault
            .pci
            .parse::<gpuinv_model::PciAddress>()
            .map(|pci| pci.to_string())
            .unwrap_or_default();
        let symptom = by_code.entry((pci.clone(), fault.code)).or_insert_with(|| Symptom {
            severity,
            action,
            detail: format!("{pci}/{}", fault.code),
            pci: Some(pci),
            ..Symptom::warning(fault.first_time_ms, format!("{name} was logged"), "")
        });
        (symptom.evidence, symptom.latest_ms) = (describe(fault), fault.last_time_ms);
    }
    by_code.into_values().collect()
}
