//! Runs of the tests, and how a card's speeds compare.

use std::cmp::Reverse;

use gpuinv_model::{
    Table, Value,
    answers::diag::{NOT_JUDGED, references, remark, result_fields, run_fields, speed_record},
    diag::{self, SLOW_RUNS, Test},
    text::natural_order,
};
use gpuinv_program::note;
use gpuinv_proto::v1::{DiagOutcome, DiagResult, DiagRun, DiagSpeed, Event, Gpu};
use gpuinv_terminal::{Output, escape, indented};

/// A GPU that `gpuinv diag` was asked to test.
pub(crate) struct TestedGpu {
    pub node: String,
    pub card: u64,
    pci: Option<String>,
    uuid: Option<String>,
    model: Option<String>,
    pub run: DiagRun,
    /// The run's speeds, as the server judges them.
    pub speeds: Vec<DiagSpeed>,
    /// One that this run, though right, has not made good.
    pub earlier_failure: Option<String>,
}

impl TestedGpu {
    pub(crate) fn new(gpu: &Gpu, run: DiagRun) -> Self {
        let facts = gpu.facts.clone().unwrap_or_default();
        Self {
            node: gpu.node.clone(),
            card: gpu.card_id,
            pci: facts.pci,
            uuid: run.uuid.clone().or(facts.uuid),
            model: facts.model,
            run,
            speeds: Vec::new(),
            earlier_failure: None,
        }
    }

    /// Whether the server has kept the run's speeds.
    pub(crate) fn has_speeds(&self) -> bool {
        diag::is_complete(&self.run) && diag::verdict(&self.run) != DiagOutcome::Failed
    }

    pub(crate) fn outcome(&self) -> DiagOutcome {
        if self.earlier_failure.is_some() {
            return DiagOutcome::Failed;
        }
        let is_slow = self.speeds.iter().any(|speed| speed.slow_runs >= SLOW_RUNS);
        diag::verdict(&self.run).max(if is_slow { DiagOutcome::Slow } else { DiagOutcome::Passed })
    }

    fn slow_runs(&self) -> u32 {
        self.speeds.iter().map(|speed| speed.slow_runs).max().unwrap_or(0)
    }

    fn detail(&self) -> Option<String> {
        let worst = self.speeds.iter().min_by_key(|speed| Reverse(speed.slow_runs));
        let is_compared = self.speeds.iter().any(|speed| diag::references(speed).next().is_some());
        let earlier = self.earlier_failure.as_ref().map(|it| format!("right this time, but {it}"));
        earlier.or(diag::reason(&self.run)).or_else(|| match worst.filter(|_| is_compared) {
            Some(speed) => Some(format!("{}: {}", speed.test, remark(speed)?)),
            None => Some(format!("its speeds are {NOT_JUDGED}")),
        })
    }

    fn summary(&self) -> Value {
        let place = [("node", (&self.node).into()), ("pci", (&self.pci).into())];
        let outcome = [("result", self.outcome().name().into())];
        let detail = [("detail", self.detail().into())];
        Value::record(place.into_iter().chain(outcome).chain(main_speeds(&self.run)).chain(detail))
    }

    /// As `gpuinv-agent diag` prints a test, with the node and the comparisons.
    fn record(&self, result: &DiagResult) -> Value {
        let speeds = self.speeds.iter().filter(|speed| speed.test == result.test);
        let speed = speeds.max_by_key(|speed| speed.slow_runs);
        let is_slow = speed.is_some_and(|speed| speed.slow_runs >= SLOW_RUNS);
        let details =
            Vec::from_iter(result.detail.clone().into_iter().chain(speed.and_then(remark)));
        let detail = Some(details.join("; ")).filter(|detail| !detail.is_empty());
        let gpu = [
            ("node", (&self.node).into()),
            ("pci", (&self.pci).into()),
            ("uuid", (&self.uuid).into()),
            ("device", (&self.model).into()),
        ];
        let test = result_fields(result, is_slow, detail);
        Value::record(
            gpu.into_iter().chain(test).chain(run_fields(&self.run)).chain(references(speed)),
        )
    }
}

/// Worst first. People get a row for each GPU, and scripts one for each test.
pub(crate) fn print_tested(output: Output, mut tested: Vec<TestedGpu>) -> anyhow::Result<()> {
    let rank = |gpu: &TestedGpu| Reverse((gpu.outcome(), gpu.slow_runs()));
    tested.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| natural_order(&a.node, &b.node)));
    if !output.is_summary() {
        for gpu in tested.iter().filter(|gpu| gpu.earlier_failure.is_some()) {
            let place = format!("{}/{}", gpu.node, gpu.run.slot);
            note(&escape(&format!("{place}: {}", gpu.detail().unwrap_or_default())));
        }
        let records = tested.iter().flat_map(|gpu| gpu.run.results.iter().map(|it| gpu.record(it)));
        return output.table(Table::from_records(records));
    }
    output.table(without_empty_columns(tested.iter().map(TestedGpu::summary)))?;
    let count = |outcome: DiagOutcome| {
        let count = tested.iter().filter(|gpu| gpu.outcome() == outcome).count();
        (count > 0).then(|| format!("{count} {}", outcome.name()))
    };
    let outcomes =
        [DiagOutcome::Failed, DiagOutcome::Slow, DiagOutcome::Skipped, DiagOutcome::Passed];
    note(&format!("GPUs: {}.", Vec::from_iter(outcomes.into_iter().filter_map(count)).join(", ")));
    Ok(())
}

fn without_empty_columns(records: impl Iterator<Item = Value>) -> Table {
    let mut table = Table::from_records(records);
    table.retain_columns(|_, values| values.into_iter().any(Value::is_known));
    table
}

/// The speeds that fit in one line with the rest.
fn main_speeds(run: &DiagRun) -> [(&'static str, Value); 3] {
    [Test::MemoryBandwidth, Test::Fp32, Test::Tensor].map(|test| {
        let value = diag::find_result(run, test).and_then(|result| result.value);
        (test.name(), value.map(|value| format!("{value} {}", test.unit())).into())
    })
}

/// The part of a card's page that has its runs and its speeds.
pub(super) fn card_text<'a>(
    events: impl Iterator<Item = &'a Event>,
    speeds: &[DiagSpeed],
) -> String {
    indented("Tests", runs_table(events)) + &indented("Latest speeds", speeds_table(speeds))
}

pub(super) fn speeds_table(speeds: &[DiagSpeed]) -> Table {
    without_empty_columns(speeds.iter().map(speed_record))
}

pub(super) fn runs_table<'a>(events: impl Iterator<Item = &'a Event>) -> Table {
    let row = |event: &Event| {
        let run = event.diag_run.as_deref()?;
        let own = [
            ("time", Value::Time(run.end_ms)),
            ("node", (&event.node).into()),
            ("level", run.level().name().into()),
            ("result", diag::verdict(run).name().into()),
        ];
        let detail = [("detail", diag::reason(run).into())];
        Some(Value::record(own.into_iter().chain(main_speeds(run)).chain(detail)))
    };
    without_empty_columns(events.filter_map(row))
}
