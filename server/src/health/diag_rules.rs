//! Rules that judge the results of `diag`.

use gpuinv_model::diag::{self, SLOW_RUNS, Test};

use super::{Context, Problem};
use crate::state::record::Slot;

pub(super) fn failed(context: Context, slot: &Slot) -> Option<Problem> {
    let failed = context.fleet.ledger.card_diag(slot.card)?.failed.as_ref()?;
    let evidence = failed.describe();
    // A failure is never normal, so accepting one does not hide the next.
    let problem = Problem::new(failed.end_ms, "a card failed its tests", evidence).per_occurrence();
    Some(Problem { latest_ms: failed.end_ms, ..problem })
}

pub(super) fn slow<'a>(context: Context<'a>, slot: &'a Slot) -> Option<Problem> {
    let card = context.fleet.ledger.card_diag(slot.card)?;
    // The others' figures change with each of their runs, so the evidence leaves them out.
    let by_server = context.speeds.short_speeds(slot, SLOW_RUNS).into_iter().find_map(|speed| {
        let (test, (_, whose)) = Test::from_name(&speed.test).zip(diag::shortfall(&speed))?;
        Some(format!(
            "{} is {} {}, and was over {:.0}% below {whose} in two {} runs",
            test.name(),
            speed.value,
            test.unit(),
            100.0 * test.max_shortfall(),
            speed.level().name()
        ))
    });
    let (time_ms, evidence) = match by_server {
        Some(evidence) => (card.last_ms, evidence),
        None => card.slow.as_ref().map(|slow| (slow.end_ms, slow.evidence.clone()))?,
    };
    Some(Problem {
        latest_ms: time_ms,
        ..Problem::new(time_ms, "a card is slow in its tests", evidence)
    })
}
