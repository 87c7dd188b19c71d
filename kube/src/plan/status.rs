//! A node's condition, its labels, and the event that tells of a change.

use std::collections::BTreeMap;

use gpuinv_model::text::{counted, truncate};
use gpuinv_proto::v1::{Finding, Health};

use super::{Change, Event, Match, MatchedNode};
use crate::{
    cluster::{Condition, GPUS_LABEL, HEALTH_LABEL, HEALTHY_GPUS_LABEL, LABELS, Node},
    fleet::{Cause, FleetNode},
};

const HEALTHY: &str = "Healthy";
const NOT_REPORTING: &str = "NotReporting";
const PAUSED: &str = "AgentPaused";
const NO_GPUS: &str = "NoGpus";
const SERVER_LOST: &str = "ServerLost";
/// These get no event, since a whole fleet can change between them at once.
const QUIET_REASONS: [&str; 5] = [HEALTHY, NOT_REPORTING, PAUSED, NO_GPUS, SERVER_LOST];

const OVER_LIMIT: &str = "Not tainted, because --max-tainted is reached. ";
const STALE_RULE: &str = "node_stale";
const MAX_LISTED_FINDINGS: usize = 8;
/// Kubernetes' limit on an event's message.
const MAX_MESSAGE_BYTES: usize = 1024;

type Labels = BTreeMap<&'static str, String>;

pub(super) fn reconcile(matched: &MatchedNode, is_over_limit: bool) -> Vec<Change> {
    let node = matched.node;
    let (mut condition, labels) = match &matched.in_fleet {
        Match::Found(_, known) => describe(known),
        Match::NotFound => unknown(NOT_REPORTING, "No gpuinv agent reports under this name"),
        Match::Ambiguous(names) => unknown(
            "AmbiguousName",
            &format!(
                "{} cannot be told apart; give each agent its node's full name",
                names.join(" and ")
            ),
        ),
        Match::ServerLost => match &node.condition {
            // Silence ends no finding.
            Some(condition) if condition.status == "False" => {
                (condition.clone(), labels_with_health("critical"))
            }
            _ => unknown(
                SERVER_LOST,
                "gpuinv-kube gets no data from the gpuinv server; its log says why",
            ),
        },
    };
    if is_over_limit {
        condition.message.insert_str(0, OVER_LIMIT);
    }
    let mut changes = Vec::new();
    if node.condition.as_ref() != Some(&condition) {
        let is_transition =
            node.condition.as_ref().is_none_or(|old| old.status != condition.status);
        let event = event(matched, &condition);
        changes.push(Change::SetCondition { condition, is_transition, event });
    }
    changes.extend(change_labels(node, &labels));
    changes
}

pub(super) fn change_labels(node: &Node, wanted: &Labels) -> Option<Change> {
    let differing = LABELS.into_iter().filter(|key| node.labels.get(key) != wanted.get(key));
    let labels: BTreeMap<_, _> = differing.map(|key| (key, wanted.get(key).cloned())).collect();
    (!labels.is_empty()).then_some(Change::SetLabels(labels))
}

fn labels_with_health(health: &str) -> Labels {
    Labels::from([(HEALTH_LABEL, health.to_owned())])
}

fn verdict(status: &str, health: &str, reason: &str, message: &str) -> (Condition, Labels) {
    let message = truncate(message, MAX_MESSAGE_BYTES - OVER_LIMIT.len()).to_owned();
    (
        Condition { status: status.into(), reason: reason.into(), message },
        labels_with_health(health),
    )
}

fn unknown(reason: &str, message: &str) -> (Condition, Labels) {
    verdict("Unknown", "unknown", reason, message)
}

fn describe(node: &FleetNode) -> (Condition, Labels) {
    let unhealthy = node.gpus.iter().filter(|gpu| gpu.withheld == Some(Cause::Unhealthy)).count();
    let worst = node.findings.first();
    let critical = worst.filter(|finding| finding.severity() == Health::Critical);
    let findings = summarize(&node.findings);
    let (condition, mut labels) = if let Some(finding) = critical {
        verdict("False", "critical", &camel_case(&finding.rule), &findings)
    } else if unhealthy > 0 {
        // The GPUs were read a moment after the findings.
        verdict("False", "critical", "Unhealthy", "A GPU has a critical finding")
    } else if node.findings.iter().any(|finding| finding.rule == STALE_RULE) {
        unknown(&camel_case(STALE_RULE), &findings)
    } else if node.stale {
        unknown(NOT_REPORTING, "Its gpuinv agent is not reporting")
    } else if node.paused {
        unknown(PAUSED, "Its gpuinv agent is paused")
    } else if node.gpus.is_empty() {
        unknown(NO_GPUS, "Its gpuinv agent sees no GPU")
    } else if node.is_blind {
        unknown("SourceFailing", &findings)
    } else if let Some(finding) = worst {
        verdict("True", "warning", &camel_case(&finding.rule), &findings)
    } else {
        verdict(
            "True",
            "ok",
            HEALTHY,
            &format!("No findings on {}", counted(node.gpus.len(), "GPU")),
        )
    };
    if node.is_observed() {
        labels.insert(GPUS_LABEL, node.gpus.len().to_string());
    }
    if node.is_observed() && !node.is_blind {
        labels.insert(HEALTHY_GPUS_LABEL, (node.gpus.len() - unhealthy).to_string());
    }
    (condition, labels)
}

/// Without evidence, whose numbers change, and each change would be a write.
fn summarize(findings: &[Finding]) -> String {
    let line = |finding: &Finding| match finding.port.as_ref().or(finding.pci.as_ref()) {
        Some(device) => format!("{device}: {}", finding.summary),
        None => finding.summary.clone(),
    };
    let mut lines: Vec<_> = findings.iter().take(MAX_LISTED_FINDINGS).map(line).collect();
    if findings.len() > lines.len() {
        lines.push(format!("and {} more", findings.len() - lines.len()));
    }
    lines.join("; ")
}

fn camel_case(rule: &str) -> String {
    let capitalize = |word: &str| {
        let mut letters = word.chars();
        letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
    };
    rule.split(['_', '-']).map::<String, _>(capitalize).collect()
}

fn event(matched: &MatchedNode, new: &Condition) -> Option<Event> {
    let old = matched.node.condition.as_ref();
    let is_quiet = |condition: &Condition| QUIET_REASONS.contains(&condition.reason.as_str());
    let is_over_limit = |condition: &Condition| condition.message.starts_with(OVER_LIMIT);
    let (is_warning, reason) = if is_over_limit(new) && !old.is_some_and(is_over_limit) {
        (true, "TaintLimitReached")
    } else if !is_quiet(new) {
        (true, new.reason.as_str())
    } else if new.reason == HEALTHY && old.is_some_and(|old| !is_quiet(old)) {
        (false, HEALTHY)
    } else {
        return None;
    };
    let mut message = new.message.clone();
    if let Match::Found(name, known) = matched.in_fleet
        && let Some(worst) = known.findings.first()
    {
        let card = worst.card().map(|card| format!("{card}: ")).unwrap_or_default();
        message += &format!(". {card}{}. See `gpuinv health {name}`.", worst.evidence);
    }
    let message = truncate(&message, MAX_MESSAGE_BYTES).to_owned();
    Some(Event { is_warning, reason: reason.to_owned(), message })
}
