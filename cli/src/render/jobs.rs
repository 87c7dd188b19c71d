//! Jobs.

use gpuinv_model::{
    Column, Table, Value, ValueType,
    answers::jobs::{CardJobs, JobDetails},
    hostlist, time,
};
use gpuinv_terminal::{escape, human, indented};

use super::tables::narrowed;

const MAIN_COLUMNS: [&str; 14] = [
    "job",
    "name",
    "user",
    "account",
    "nodes",
    "gpus",
    "start",
    "end",
    "gpu_hours",
    "util",
    "idle_hours",
    "memory_peak",
    "energy_kwh",
    "faults",
];
const CARD_COLUMNS: [&str; 11] = [
    "node",
    "pci",
    "gpu_instance",
    "serial",
    "gpu_hours",
    "util",
    "sm_active",
    "sm_clock",
    "idle_hours",
    "memory_peak",
    "energy_kwh",
];
const PROBLEM_COLUMNS: [&str; 8] =
    ["time", "until", "node", "pci", "port", "rule", "severity", "summary"];

/// Each job's nodes become a host list.
pub(crate) fn jobs_for_people(mut table: Table, only_main_columns: bool) -> Table {
    if let Some(at) = table.position("nodes") {
        table.columns[at].value_type = ValueType::Text;
        for row in &mut table.rows {
            row[at] = hostlist::compress(names(&row[at]).iter().map(String::as_str)).into();
        }
    }
    if only_main_columns && !table.rows.is_empty() { narrowed(table, &MAIN_COLUMNS) } else { table }
}

/// One row for each node of each job. The jobs' only column is `nodes`.
pub(crate) fn nodes_of_jobs(jobs: Table) -> Table {
    let rows = jobs.rows.iter().flatten().flat_map(names).map(|name| vec![name.into()]).collect();
    Table { columns: vec![Column::new("node", ValueType::Host)], rows }
}

fn names(list: &Value) -> Vec<String> {
    match list {
        Value::List(names) => names.iter().map(Value::to_string).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn card_jobs_text(jobs: &CardJobs) -> String {
    let which = if jobs.truncated { "The newest jobs" } else { "Jobs" };
    let heading = match jobs.passed_ms {
        Some(time_ms) => {
            format!("{which} since it passed a test at {}", time::local(time_ms, false))
        }
        None => format!("{which}; it has never passed a test"),
    };
    let columns = ["job", "name", "user", "account", "gpus", "start", "end", "util", "faults"];
    indented(&heading, narrowed(jobs.table.clone(), &columns))
}

pub(crate) fn job_text(details: &JobDetails) -> String {
    let job = jobs_for_people(details.job.clone(), false);
    let stale = Value::from("unknown, since its node is stale");
    let cells = job.columns.iter().zip(job.rows.iter().flatten()).filter_map(|(column, value)| {
        let shown = if column.name == "running" && !value.is_known() { &stale } else { value };
        shown.is_known().then_some((column, shown))
    });
    let line = |(column, value): (&Column, _)| {
        human::hanging(&format!("  {:13}", column.name), &escape(&human::cell(column, value)))
    };
    let problems = match details.problems.rows.is_empty() {
        true => "\nNo faults or findings.\n".to_owned(),
        false => {
            indented("Faults and findings", narrowed(details.problems.clone(), &PROBLEM_COLUMNS))
        }
    };
    "Job\n".to_owned()
        + &String::from_iter(cells.map(line))
        + &indented("Its GPUs", narrowed(details.cards.clone(), &CARD_COLUMNS))
        + &problems
}
