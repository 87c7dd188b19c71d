//! Runs of the tests, and a card's speeds.

use gpuinv_proto::v1::{DiagOutcome, DiagResult, DiagRun, DiagSpeed, Event};

use crate::{
    Value,
    diag::{self, SLOW_RUNS, Test},
};

pub const NOT_JUDGED: &str = "not judged: there is nothing to compare with";

pub fn remark(speed: &DiagSpeed) -> Option<String> {
    if diag::references(speed).next().is_none() {
        return Some(NOT_JUDGED.to_owned());
    }
    let (share, whose) = diag::shortfall(speed)?;
    let runs = if speed.slow_runs >= SLOW_RUNS { "two runs" } else { "one run; test it again" };
    Some(format!("{:.0}% below {whose}, in {runs}", 100.0 * share))
}

fn unit(test: &str) -> Value {
    Test::from_name(test).map(Test::unit).into()
}

pub fn result_fields(
    result: &DiagResult,
    is_slow: bool,
    detail: Option<String>,
) -> [(&'static str, Value); 9] {
    let outcome = match result.outcome() {
        DiagOutcome::Passed | DiagOutcome::Slow => DiagOutcome::Passed,
        DiagOutcome::Failed => DiagOutcome::Failed,
        _ => DiagOutcome::Skipped,
    };
    [
        ("test", (&result.test).into()),
        ("result", outcome.name().into()),
        ("value", result.value.into()),
        ("unit", unit(&result.test)),
        ("detail", detail.into()),
        ("slow", (is_slow || result.outcome() == DiagOutcome::Slow).into()),
        ("supported", (result.outcome() != DiagOutcome::Unsupported).into()),
        ("temp_peak", result.temp_peak.into()),
        ("power_mean", result.power_mean.into()),
    ]
}

pub fn run_fields(run: &DiagRun) -> [(&'static str, Value); 3] {
    [
        ("level", run.level().name().into()),
        ("seed", run.seed.into()),
        ("power_limit", run.power_limit_mw.map(|mw| f64::from(mw) / 1000.0).into()),
    ]
}

pub fn references(speed: Option<&DiagSpeed>) -> [(&'static str, Value); 3] {
    [
        ("siblings", speed.and_then(|speed| speed.siblings).into()),
        ("peers", speed.and_then(|speed| speed.peers).into()),
        ("own_best", speed.and_then(|speed| speed.own_best).into()),
    ]
}

pub fn speed_record(speed: &DiagSpeed) -> Value {
    let own = [
        ("test", (&speed.test).into()),
        ("level", speed.level().name().into()),
        ("value", speed.value.into()),
        ("unit", unit(&speed.test)),
    ];
    Value::record(
        own.into_iter().chain(references(Some(speed))).chain([("detail", remark(speed).into())]),
    )
}

/// `None` for an event that is no run.
pub fn run_record(event: &Event) -> Option<Value> {
    let run = event.diag_run.as_deref()?;
    let own = [
        ("start", Value::Time(run.start_ms)),
        ("end", Value::Time(run.end_ms)),
        ("node", (&event.node).into()),
        ("pci", (&event.pci).into()),
        ("result", diag::verdict(run).name().into()),
    ];
    let test =
        |result: &DiagResult| Value::record(result_fields(result, false, result.detail.clone()));
    let tests = [("tests", run.results.iter().map(test).collect())];
    Some(Value::record(own.into_iter().chain(run_fields(run)).chain(tests)))
}
