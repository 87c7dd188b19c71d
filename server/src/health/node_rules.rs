//! Rules that judge a node as a whole.

use gpuinv_model::{
    text::counted,
    time::{self, SECOND},
};
use gpuinv_proto::v1::{SourceReport, SourceStatus};

use super::{Case, Symptom, peers};
use crate::{clock::describe_lead, state::record::Slot};

/// Beyond this, Kerberos and Munge begin to complain, and logs cannot be lined up.
pub(crate) const MAX_SKEW_S: u64 = 30;

pub(super) fn few_gpus(Case { node, peers, .. }: Case) -> Option<Symptom> {
    let state = node.state;
    // Missing GPUs count, for they are findings of their own.
    let lacking = |since_ms, count, wanted, evidence: String| {
        Symptom::new(since_ms, format!("has {} of {wanted}", counted(count, "GPU")), evidence)
    };
    if let Some(declared) = state.declaration.as_ref().filter(|declared| declared.gpus.is_some()) {
        let (count, wanted) =
            (node.ledger().gpus_in_service(state) as usize, declared.gpus() as usize);
        let since_ms = declared.since_ms.max(node.last_seen_ms().unwrap_or(state.changed_ms));
        return (state.joined && count < wanted).then(|| {
            lacking(since_ms, count, wanted, format!("it was declared to have {wanted}"))
        });
    }
    peers::one_of_each(node).find_map(|first| {
        let count = peers::alike(node, first).count();
        let norm = peers
            .group(node, first)?
            .gpu_counts
            .norm_against(count)
            .filter(|&norm| count < norm)?;
        Some(lacking(
            state.changed_ms,
            count,
            norm,
            format!("most nodes of its product and GPU model have {norm}"),
        ))
    })
}

pub(super) fn stale(Case { node, now_ms, .. }: Case) -> Option<Symptom> {
    (node.state.stale && !node.state.excused).then(|| {
        let evidence = node
            .last_seen_ms()
            .map(|last_ms| format!("its last tick was at {}", time::rfc3339(last_ms)));
        Symptom::new(
            node.stale_since_ms().unwrap_or(now_ms).min(now_ms),
            "has stopped reporting",
            evidence.unwrap_or_default(),
        )
    })
}

pub(super) fn absent(Case { node, .. }: Case) -> Option<Symptom> {
    let declared = node.state.declaration.as_ref().filter(|_| !node.state.joined)?;
    Some(Symptom::new(
        declared.since_ms,
        "has never joined",
        "it was declared, and no agent has reported under its name",
    ))
}

pub(super) fn failing_sources(Case { node, .. }: Case) -> Vec<Symptom> {
    let symptom = |report: &SourceReport| {
        matches!(report.status(), SourceStatus::Failed | SourceStatus::TimedOut).then(|| {
            let name = report.source().name();
            let symptom = Symptom::new(
                node.state.changed_ms,
                format!("its {name} source does not answer"),
                report.reason(),
            );
            Symptom { detail: name, ..symptom }
        })
    };
    node.state.facts.sources.iter().filter_map(symptom).collect()
}

pub(super) fn clock_skew(Case { node, now_ms, .. }: Case) -> Option<Symptom> {
    let skew_s = node
        .live?
        .status
        .as_ref()?
        .clock_skew_s
        .filter(|skew_s| skew_s.unsigned_abs() > MAX_SKEW_S)?;
    let lead = describe_lead(skew_s.saturating_mul(SECOND));
    Some(Symptom::new(now_ms, "its clock is wrong", format!("it is {lead} the server's")))
}

pub(super) fn spool_failing(Case { node, now_ms, .. }: Case) -> Option<Symptom> {
    let problem = node.live?.status.as_ref()?.spool_problem.as_ref()?;
    Some(Symptom::new(now_ms, "its agent cannot write or read its spool", problem))
}

pub(super) fn truncated(Case { node, now_ms, .. }: Case) -> Option<Symptom> {
    let omissions = &node.live?.status.as_ref()?.omissions;
    let evidence = format!("left out: {}", omissions.join(", "));
    (!omissions.is_empty())
        .then(|| Symptom::new(now_ms, "has more than its agent can report", evidence))
}

pub(super) fn name_conflict(Case { node, fresh_names, now_ms, .. }: Case) -> Option<Symptom> {
    let (since_ms, evidence) = match node.live?.confirmed_rival(now_ms) {
        Some(rival) => (
            rival.since_ms,
            format!("an agent at {} is being refused, and its GPUs are not listed", rival.address),
        ),
        None => (
            now_ms,
            format!("{} reports too", fresh_names.twin(node.name).filter(|_| !node.stale)?),
        ),
    };
    Some(Symptom::new(since_ms, "two machines have this name", evidence))
}

pub(super) fn driver_differs<'a>(Case { node, peers, .. }: Case<'a>) -> Option<Symptom> {
    peers::one_of_each(node).find_map(|first: &'a Slot| {
        let driver = peers::driver(node, first)?;
        let norm = peers.group(node, first)?.drivers.norm_against(driver)?;
        Some(Symptom::new(
            first.changed_ms,
            format!("runs driver {driver}"),
            format!("its peers run {norm}"),
        ))
    })
}
