//! Finds what is wrong, with no configuration. Nothing here does I/O.
//!
//! Each of the `rules` looks at one node or GPU, beside its `peers`, and names symptoms. `course` turns
//! those into findings that open and close in the ledger.

mod gpu_rules;
pub(crate) mod lifecycle;
mod node_rules;
mod peers;
mod rules;
mod server_rules;
#[cfg(test)]
mod tests;
mod xids;

use gpuinv_model::names::NodeNames;
use gpuinv_proto::v1::Health;
pub(crate) use lifecycle::event;
pub(crate) use node_rules::MAX_SKEW_S;
use peers::Peers;
use rules::{Check, RULES};
pub(crate) use rules::{Rule, check_names};
pub(crate) use server_rules::server_findings;

use crate::{
    policy::Policy,
    state::{Draft, Fleet, record::Slot, view::NodeView},
};

/// What a rule may look at.
#[derive(Clone, Copy)]
struct Case<'a> {
    fleet: &'a Fleet,
    node: NodeView<'a>,
    peers: &'a Peers<'a>,
    /// Of the nodes that are not stale.
    fresh_names: &'a NodeNames<'a>,
    policy: &'a Policy,
    now_ms: i64,
}

/// What a rule has found. Its words must not change while the trouble does not.
#[derive(Default)]
struct Symptom {
    /// In place of the rule's.
    severity: Option<Health>,
    since_ms: i64,
    summary: String,
    evidence: String,
    /// In place of the rule's.
    action: Option<&'static str>,
    /// Tells apart one rule's symptoms on one GPU or node. It holds only numbers and checked names.
    detail: String,
    /// Of a switch.
    pci: Option<String>,
    /// If this changes, a resolved finding opens again.
    fingerprint: String,
    /// If this changes, a cleared finding opens again.
    latest_ms: i64,
}

impl Symptom {
    fn new(since_ms: i64, summary: impl Into<String>, evidence: impl Into<String>) -> Self {
        let (summary, evidence) = (summary.into(), evidence.into());
        Self { since_ms, fingerprint: summary.clone(), summary, evidence, ..Self::default() }
    }

    /// Each time that it begins, it is another trouble.
    fn each_time_anew(self) -> Self {
        Self { fingerprint: format!("{} {}", self.fingerprint, self.since_ms), ..self }
    }
}

type Found<'a> = (&'static Rule, Option<&'a Slot>, Symptom);

pub(crate) fn assess(draft: &mut Draft, policy: &Policy) {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let peers = Peers::of(&fleet, now_ms);
    let fresh_names =
        fleet.views(now_ms).filter(|node| !node.stale).map(|node| node.name).collect();
    for node in fleet.views(now_ms) {
        let case =
            Case { fleet: &fleet, node, peers: &peers, fresh_names: &fresh_names, policy, now_ms };
        let mut found = Vec::new();
        for rule in RULES {
            match rule.check {
                Check::Node(check) | Check::NodeAndItsGpus(check) => {
                    found.extend(check(case).into_iter().map(|symptom| (rule, None, symptom)));
                }
                Check::Gpu(check) => {
                    for slot in node.slots() {
                        found.extend(
                            check(case, slot)
                                .into_iter()
                                .map(|symptom| (rule, Some(slot), symptom)),
                        );
                    }
                }
            }
        }
        draft.revise(|draft| lifecycle::follow(draft, node, found));
    }
}
