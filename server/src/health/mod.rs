//! Finds what is wrong, with no configuration. Nothing here does I/O.
//!
//! Each of the `rules` checks one node, GPU or switch, often against its `peers`, and returns the
//! problems that exist now. `lifecycle` turns those into findings that open and close in the ledger.

mod gpu_rules;
mod lifecycle;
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
use rules::RULES;
pub(crate) use rules::{Rule, check_names};
pub(crate) use server_rules::server_findings;

use crate::{
    policy::Policy,
    state::{Draft, Fleet, record::Slot, view::NodeView},
};

/// What a rule may look at.
#[derive(Clone, Copy)]
struct Context<'a> {
    fleet: &'a Fleet,
    node: NodeView<'a>,
    peers: &'a Peers<'a>,
    /// The names of the nodes that are not stale.
    fresh_names: &'a NodeNames<'a>,
    policy: &'a Policy,
    now_ms: i64,
}

/// What a rule has found. Its texts must stay the same while the cause does, since each change is
/// written to the ledger.
#[derive(Default)]
struct Problem {
    /// Overrides the rule's severity.
    severity: Option<Health>,
    since_ms: i64,
    summary: String,
    evidence: String,
    /// Overrides the rule's action.
    action: Option<&'static str>,
    /// Distinguishes one rule's problems on one GPU or node. It holds only numbers and checked names.
    detail: String,
    /// If this changes, a resolved finding opens again.
    fingerprint: String,
    /// If this changes, a cleared finding opens again.
    latest_ms: i64,
}

impl Problem {
    fn new(since_ms: i64, summary: impl Into<String>, evidence: impl Into<String>) -> Self {
        let (summary, evidence) = (summary.into(), evidence.into());
        Self { since_ms, fingerprint: summary.clone(), summary, evidence, ..Self::default() }
    }

    /// Makes each occurrence a new problem, so that resolving one does not hide the next.
    fn per_occurrence(self) -> Self {
        Self { fingerprint: format!("{} {}", self.fingerprint, self.since_ms), ..self }
    }
}

/// What a finding is about.
enum Subject<'a> {
    Node,
    Gpu(&'a Slot),
    Switch { pci: String },
}

/// A problem, with the rule that found it and what it is about.
struct Detection<'a> {
    rule: &'static Rule,
    subject: Subject<'a>,
    problem: Problem,
}

/// Runs every rule on every node, and updates the findings in the draft.
pub(crate) fn assess(draft: &mut Draft, policy: &Policy) {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let peers = Peers::count(&fleet, now_ms);
    let fresh_names =
        fleet.views(now_ms).filter(|node| !node.stale).map(|node| node.name).collect();
    for node in fleet.views(now_ms) {
        let context = Context {
            fleet: &fleet,
            node,
            peers: &peers,
            fresh_names: &fresh_names,
            policy,
            now_ms,
        };
        let mut detections = Vec::new();
        for rule in RULES {
            rule.check.run(context, |subject, problem| {
                detections.push(Detection { rule, subject, problem })
            });
        }
        draft.revise(|draft| lifecycle::update(draft, node, detections));
    }
}
