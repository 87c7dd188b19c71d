//! Rules that judge a node as a whole.

use gpuinv_model::{
    text::counted,
    time::{self, SECOND},
};
use gpuinv_proto::v1::SourceReport;

use super::{Context, Problem, peers};
use crate::{clock::describe_lead, state::record::Slot};

/// With a larger clock skew, Kerberos and Munge begin to fail, and nodes' logs cannot be compared.
pub(crate) const MAX_SKEW_S: u64 = 30;

pub(super) fn few_gpus(Context { node, peers, .. }: Context) -> Option<Problem> {
    let state = node.state;
    // Missing GPUs count as present here, because `gpu_missing` reports them.
    let lacking = |since_ms, count, wanted, evidence: String| {
        Problem::new(since_ms, format!("has {} of {wanted}", counted(count, "GPU")), evidence)
    };
    if let Some(declared) = state.declaration.as_ref().filter(|declared| declared.gpus.is_some()) {
        let (count, wanted) =
            (node.ledger().gpus_in_service(state) as usize, declared.gpus() as usize);
        let since_ms = declared.since_ms.max(node.last_seen_ms().unwrap_or(state.changed_ms));
        return (state.joined && count < wanted).then(|| {
            lacking(since_ms, count, wanted, format!("it was declared to have {wanted}"))
        });
    }
    peers::first_of_each_model(node).find_map(|first| {
        let count = peers::alike(node, first).count();
        let norm = peers
            .group(node, first)?
            .gpu_counts
            .majority_if_outlier(count)
            .filter(|&norm| count < norm)?;
        Some(lacking(
            state.changed_ms,
            count,
            norm,
            format!("most nodes of its product and GPU model have {norm}"),
        ))
    })
}

pub(super) fn stale(Context { node, now_ms, .. }: Context) -> Option<Problem> {
    (node.state.stale && !node.state.excused).then(|| {
        let evidence = node
            .last_seen_ms()
            .map(|last_ms| format!("its last tick was at {}", time::rfc3339(last_ms)));
        Problem::new(
            node.stale_since_ms().unwrap_or(now_ms).min(now_ms),
            "has stopped reporting",
            evidence.unwrap_or_default(),
        )
    })
}

pub(super) fn absent(Context { node, .. }: Context) -> Option<Problem> {
    let declared = node.state.declaration.as_ref().filter(|_| !node.state.joined)?;
    Some(Problem::new(
        declared.since_ms,
        "has never joined",
        "it was declared, and no agent has reported under its name",
    ))
}

pub(super) fn failing_sources(Context { node, .. }: Context) -> Vec<Problem> {
    let problem = |report: &SourceReport| {
        let name = report.source().name();
        let summary = format!("its {name} source does not answer");
        Problem { detail: name, ..Problem::new(node.state.changed_ms, summary, report.reason()) }
    };
    node.row().failing_sources().map(problem).collect()
}

pub(super) fn clock_skew(Context { node, now_ms, .. }: Context) -> Option<Problem> {
    let skew_s = node
        .live?
        .status
        .as_ref()?
        .clock_skew_s
        .filter(|skew_s| skew_s.unsigned_abs() > MAX_SKEW_S)?;
    let lead = describe_lead(skew_s.saturating_mul(SECOND));
    Some(Problem::new(now_ms, "its clock is wrong", format!("it is {lead} the server's")))
}

pub(super) fn spool_failing(Context { node, now_ms, .. }: Context) -> Option<Problem> {
    let problem = node.live?.status.as_ref()?.spool_problem.as_ref()?;
    Some(Problem::new(now_ms, "its agent cannot write or read its spool", problem))
}

pub(super) fn truncated(Context { node, now_ms, .. }: Context) -> Option<Problem> {
    let omissions = &node.live?.status.as_ref()?.omissions;
    let evidence = format!("left out: {}", omissions.join(", "));
    (!omissions.is_empty())
        .then(|| Problem::new(now_ms, "has more than its agent can report", evidence))
}

pub(super) fn name_conflict(Context { node, fresh_names, now_ms, .. }: Context) -> Option<Problem> {
    let (since_ms, evidence) = match node.live?.confirmed_name_conflict(now_ms) {
        Some(rival) => (
            rival.since_ms,
            format!("an agent at {} is being refused, and its GPUs are not listed", rival.address),
        ),
        None => (
            now_ms,
            format!("{} reports too", fresh_names.twin(node.name).filter(|_| !node.stale)?),
        ),
    };
    Some(Problem::new(since_ms, "two machines have this name", evidence))
}

pub(super) fn driver_differs<'a>(Context { node, peers, .. }: Context<'a>) -> Option<Problem> {
    peers::first_of_each_model(node).find_map(|first: &'a Slot| {
        let driver = peers::driver(node, first)?;
        let norm = peers.group(node, first)?.drivers.majority_if_outlier(driver)?;
        Some(Problem::new(
            first.changed_ms,
            format!("runs driver {driver}"),
            format!("its peers run {norm}"),
        ))
    })
}
