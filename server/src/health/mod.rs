//! Finds what is wrong, with no configuration. Nothing here does I/O.
//!
//! Each of the `rules` checks one node, GPU, switch or network port, often against its `peers`, and returns the
//! problems that exist now. `lifecycle` turns those into findings that open and close in the ledger.

mod breakdowns;
mod counter_rules;
mod diag_rules;
mod fault_rules;
mod gpu_rules;
mod lifecycle;
mod node_rules;
mod outliers;
mod peers;
mod port_rules;
mod rules;
mod server_rules;
mod site_rules;
mod speeds;
#[cfg(test)]
mod tests;
mod verification;

use std::collections::BTreeSet;

use gpuinv_model::{names::NodeNames, time::MINUTE};
use gpuinv_proto::v1::{Health, NetworkPort};
pub(crate) use lifecycle::event;
pub(crate) use node_rules::MAX_SKEW_S;
pub(crate) use outliers::{Deviation, deviations};
pub(crate) use peers::Peers;
use rules::{Flags, RULES};
pub(crate) use rules::{Rule, check_names, is_built_in};
pub(crate) use server_rules::server_findings;
use site_rules::SiteRules;
pub(crate) use site_rules::{Timers, parse_site_filter};
pub(crate) use speeds::SpeedNorms;

use crate::{
    ops::cordons,
    policy::Policy,
    state::{Draft, Fleet, record::Slot, view::NodeView},
};

/// Links, fabrics and licences take this long to come up after a boot.
const STARTUP_TIME: i64 = 2 * MINUTE;

/// What a rule may look at.
#[derive(Clone, Copy)]
struct Context<'a> {
    fleet: &'a Fleet,
    node: NodeView<'a>,
    peers: &'a Peers<'a>,
    speeds: &'a SpeedNorms<'a>,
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
    /// No finding opens before this time. One that is open stays so.
    opens_ms: Option<i64>,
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
    /// The card has failed in a way that a reboot hides. See [`breakdowns`].
    is_breakdown: bool,
}

impl Problem {
    fn new(since_ms: i64, summary: impl Into<String>, evidence: impl Into<String>) -> Self {
        let (summary, evidence) = (summary.into(), evidence.into());
        Self { since_ms, fingerprint: summary.clone(), summary, evidence, ..Self::default() }
    }

    /// For what is normal while a node starts.
    fn after_startup(self, node: NodeView) -> Self {
        // A boot that a wrong clock dated in the future must not hide the problem.
        let booted_ms = Some(node.state.booted_ms).filter(|&ms| Some(ms) <= node.last_seen_ms());
        Self { opens_ms: booted_ms.map(|booted_ms| booted_ms + STARTUP_TIME), ..self }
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
    Port(PortSubject<'a>),
}

#[derive(Clone)]
struct PortSubject<'a> {
    port: &'a NetworkPort,
    /// The GPUs that its findings count against.
    nearest: Vec<&'a Slot>,
}

/// A problem, with the rule that found it and what it is about.
struct Detection<'a> {
    rule: &'a str,
    flags: Flags,
    subject: Subject<'a>,
    problem: Problem,
}

#[cfg(test)]
pub(crate) fn assess(draft: &mut Draft, policy: &Policy, timers: &Timers) {
    assess_some(draft, policy, timers, None);
}

/// Runs every rule on `only` these nodes or on all, updates the findings in the draft, and lifts the cordons
/// whose cards have passed their tests. Returns the nodes whose records it has changed.
pub(crate) fn assess_some(
    draft: &mut Draft,
    policy: &Policy,
    timers: &Timers,
    only: Option<&BTreeSet<String>>,
) -> BTreeSet<String> {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let peers = Peers::count(&fleet, now_ms);
    let speeds = SpeedNorms::collect(&fleet.ledger);
    let fresh_names =
        fleet.views(now_ms).filter(|node| !node.stale).map(|node| node.name).collect();
    let mut site_rules = SiteRules::begin(&fleet.ledger, timers, draft.moment.steady_ms);
    let mut changed = BTreeSet::new();
    for node in fleet.views(now_ms).filter(|node| only.is_none_or(|only| only.contains(node.name)))
    {
        let context = Context {
            fleet: &fleet,
            node,
            peers: &peers,
            speeds: &speeds,
            fresh_names: &fresh_names,
            policy,
            now_ms,
        };
        let mut detections = site_rules.run(context);
        for rule in RULES {
            rule.check.run(context, |subject, mut problem| {
                problem.severity.get_or_insert(rule.severity);
                problem.action.get_or_insert(rule.action);
                detections.push(Detection { rule: rule.name, flags: rule.flags, subject, problem })
            });
        }
        let revision = draft.ledger().revision;
        draft.revise(|draft| lifecycle::update(draft, node, detections));
        if draft.ledger().revision != revision {
            changed.insert(node.name.to_owned());
        }
    }
    if only.is_none() {
        site_rules.finish();
    }
    cordons::lift_verified(draft, verification::verified_cordons(&fleet, &speeds, now_ms));
    changed
}
