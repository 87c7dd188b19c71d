//! Prints the results.

use gpuinv_model::{Table, Value};
use gpuinv_proto::v1::DiagOutcome;
use gpuinv_terminal::{Output, escape, human, indented};
use serde_json::Value as Json;

use super::{
    plan::Plan,
    result::{Conditions, Outcome, TestResult, verdict},
    runner::Tested,
};

pub(super) fn print(output: Output, plan: &Plan, all: &[Tested]) -> anyhow::Result<()> {
    let results = all.iter().flat_map(|tested| &tested.results);
    let records = results.map(|result| serde_json::to_value(result).map(to_value));
    let records: Vec<_> = records.collect::<Result<_, _>>()?;
    let text = || {
        let devices: String = all.iter().map(|tested| device_text(tested) + "\n").collect();
        format!("{devices}The seed was {}; --seed repeats the same work.\n", plan.seed)
    };
    output.document(text, || Value::List(records.clone()), || Table::from_records(records.clone()))
}

fn to_value(json: Json) -> Value {
    match json {
        Json::Null => Value::Unknown,
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i64().map_or(number.as_f64().into(), Value::from),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(to_value).collect(),
        Json::Object(map) => {
            Value::Record(map.into_iter().map(|(k, v)| (k, to_value(v))).collect())
        }
    }
}

fn device_text(Tested { target, results, is_compared }: &Tested) -> String {
    let verdict = match verdict(results) {
        DiagOutcome::Skipped => "could not tell".to_owned(),
        verdict => verdict.name(),
    };
    let mut text = format!("{}: {verdict}\n", escape(&target.label()));
    let is_refused = |first: &TestResult| {
        results.iter().all(|it| it.result == Outcome::Skipped && it.detail == first.detail)
    };
    if let Some(first) = results.first().filter(|first| is_refused(first)) {
        let reason = escape(first.detail.as_deref().unwrap_or_default());
        return text + &human::hanging("  All tests were skipped: ", &reason);
    }
    text += &indented("Tests", Table::from_records(results.iter().map(row)));
    if !is_compared {
        text += "  Its speeds are not judged, because no other GPU like it was measured.\n";
    }
    text
}

fn row(result: &TestResult) -> Value {
    let Conditions { temp_peak, power_mean, .. } = result.conditions;
    let with_unit = |value: Option<f64>, unit| value.map(|value| format!("{value}{unit}")).into();
    let outcome = match result.result {
        Outcome::Passed if result.slow => "slow",
        Outcome::Passed => "passed",
        Outcome::Failed => "failed",
        Outcome::Skipped => "skipped",
    };
    Value::record([
        ("test", result.test.name().into()),
        ("result", outcome.into()),
        ("value", with_unit(result.value, &*format!(" {}", result.unit))),
        ("temp", with_unit(temp_peak, "°C")),
        ("power", with_unit(power_mean, " W")),
        ("detail", (&result.detail).into()),
    ])
}
