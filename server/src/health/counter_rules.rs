//! Rules that judge error counters. `state::derived::counters` has their limits.

use gpuinv_model::{
    Metric::{self, *},
    time::{self, HOUR},
};
use gpuinv_proto::v1::Health::{self, Critical, Warning};

use super::{Context, Problem};
use crate::state::{
    derived::counters::{Counters, Limit},
    record::Slot,
};

/// Links that work are far below this. The usual target of 1e-12 is missed by many that do.
const MAX_BIT_ERROR_RATE: f64 = 1e-9;
/// A counter with a higher limit than this is judged by its rate, and may stay in excess for weeks.
const MAX_RARE_RISE: i64 = 3;

/// A counter, and the severity and summary of its excess.
pub(super) type Check = (Metric, Health, &'static str);

pub(super) fn on_pcie(context: Context, slot: &Slot) -> Vec<Problem> {
    let checks = [
        (AerFatal, Critical, "a PCIe link has had a fatal error"),
        (AerNonfatal, Warning, "a PCIe link has had an uncorrected error"),
        (AerCorrected, Warning, "a PCIe link has many corrected errors"),
        (PcieReplays, Warning, "a PCIe link sends many packets again"),
    ];
    on_gpu(context, slot, &checks)
}

pub(super) fn on_links(context: Context, slot: &Slot) -> Vec<Problem> {
    let checks = [
        (LinkFailures, Critical, "a link between GPUs has failed to recover"),
        (LinkRecoveries, Warning, "a link between GPUs had to be trained again"),
        (LinkErrors, Warning, "a link between GPUs has many errors"),
    ];
    let mut problems = on_gpu(context, slot, &checks);
    let derived = context.node.derived(slot);
    if derived
        .and_then(|derived| derived.link_ber)
        .is_some_and(|ber| LinkBer.to_unit(ber) > MAX_BIT_ERROR_RATE)
    {
        let evidence = format!("link_ber is over {MAX_BIT_ERROR_RATE:e}");
        let problem = Problem::new(context.now_ms, "an NVLink has a high bit error rate", evidence);
        problems.push(Problem {
            severity: Some(Warning),
            detail: LinkBer.name().to_owned(),
            ..problem
        });
    }
    problems
}

pub(super) fn on_memory(context: Context, slot: &Slot) -> Vec<Problem> {
    on_gpu(context, slot, &[(EccCorrected, Warning, "a GPU's corrected memory errors climb")])
}

fn on_gpu(Context { node, now_ms, .. }: Context, slot: &Slot, checks: &[Check]) -> Vec<Problem> {
    let found = node.derived(slot).map(|derived| problems(&derived.counters, checks, now_ms));
    let mut found = found.unwrap_or_default();
    for problem in found.iter_mut().filter(|problem| problem.severity == Some(Critical)) {
        // The same count after a reboot is of new errors.
        problem.latest_ms = problem.latest_ms.max(node.state.booted_ms);
        problem.since_ms = problem.since_ms.max(node.state.booted_ms);
        let latest = node.live.map(|live| live.latest(&slot.facts.slot)).unwrap_or_default();
        problem.is_breakdown =
            latest.to_readings().known().any(|(metric, _)| metric.name() == problem.detail);
    }
    found
}

pub(super) fn problems(counters: &Counters, checks: &[Check], now_ms: i64) -> Vec<Problem> {
    let problem = |&(metric, severity, summary): &Check| {
        let limit = Limit::find(metric)?;
        let excess = counters.excess(limit, now_ms)?;
        let (name, window) = (metric.name(), time::rounded(limit.window_ms));
        let evidence = match limit.rise {
            1 => format!("{name} has risen"),
            rise => format!("{name} has risen by {rise} or more within {window}"),
        };
        // Each change of this time is written to the ledger.
        let step_ms = if limit.rise > MAX_RARE_RISE { HOUR } else { 1 };
        Some(Problem {
            severity: Some(severity),
            detail: name.to_owned(),
            latest_ms: excess.last_ms / step_ms * step_ms,
            ..Problem::new(excess.since_ms, summary, evidence)
        })
    };
    if counters.counters.is_empty() {
        return Vec::new();
    }
    checks.iter().filter_map(problem).collect()
}
