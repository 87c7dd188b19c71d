//! `gpuinv-agent features`

mod get;
mod set;

use anyhow::ensure;
use clap::{Args, Subcommand};
use gpuinv_model::{Table, Value};
use gpuinv_program::NotFound;
use gpuinv_terminal::Output;

use crate::{
    options::ProbeOptions,
    tools::{
        features::{Driver, FEATURES, Feature, Gpu},
        selection::{Candidate, Selection},
    },
};

/// List, read and change named values of NVIDIA GPUs
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv-agent features list\n  \
                        gpuinv-agent features get power_usage temp_gpu_cur --device 0-3\n  \
                        gpuinv-agent features set power_limit_cur 300 --device 0 --dry-run")]
pub(crate) struct Features {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    List(List),
    Get(get::Get),
    Set(set::Set),
}

/// List the features, with unit and access
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv-agent features list | grep read-write")]
struct List {
    #[command(flatten)]
    output: Output,
}

impl Features {
    pub(crate) async fn execute(self) -> anyhow::Result<()> {
        match self.action {
            Action::List(list) => list.output.table(Table::from_records(FEATURES.iter().map(row))),
            Action::Get(get) => get.execute().await,
            Action::Set(set) => set.execute().await,
        }
    }
}

fn row(feature: &Feature) -> Value {
    Value::record([
        ("feature", feature.name.into()),
        ("unit", unit(feature)),
        ("access", feature.access().into()),
        ("scope", if feature.is_node_feature() { "node" } else { "gpu" }.into()),
        ("description", feature.help.into()),
    ])
}

fn unit(feature: &Feature) -> Value {
    Some(feature.unit).filter(|unit| !unit.is_empty()).into()
}

/// Starts NVML, and returns the selected GPUs, or all if none is selected.
async fn open(probe: ProbeOptions, devices: &[Selection]) -> anyhow::Result<(Driver, Vec<Gpu>)> {
    let mut driver = Driver::new(probe.time_limit);
    let gpus = driver.gpus().await?;
    if devices.is_empty() {
        return Ok((driver, gpus));
    }
    ensure!(!gpus.is_empty(), no_gpu());
    let candidate = |gpu: &Gpu| Candidate {
        vendor: Some("nvidia".to_owned()),
        index: Some(gpu.index),
        pci: gpu.pci,
        uuid: gpu.uuid.clone(),
        opencl: Vec::new(),
    };
    let candidates: Vec<_> = gpus.iter().map(candidate).collect();
    let mut named = Vec::new();
    for selection in devices {
        named.extend(selection.find(&candidates)?);
    }
    let chosen = gpus.into_iter().enumerate().filter(|(at, _)| named.contains(at));
    Ok((driver, chosen.map(|(_, gpu)| gpu).collect()))
}

fn no_gpu() -> NotFound {
    NotFound("NVML counts no GPU; see `gpuinv-agent scan`".to_owned())
}

/// The columns that begin each row. They are null for a node feature.
fn gpu_columns(gpu: Option<&Gpu>) -> [(&'static str, Value); 2] {
    let pci = gpu.and_then(|gpu| gpu.pci).map(String::from);
    [("index", gpu.map(|gpu| gpu.index).into()), ("pci", pci.into())]
}

/// Prints values without rounding, so that they can be passed to `features set`. Output for people
/// leaves out empty columns.
fn print(output: Output, records: Vec<Value>) -> anyhow::Result<()> {
    let mut table = Table::from_records(records);
    if output.for_people() {
        table.retain_columns(|column, values| {
            column.name == "value" || values.iter().any(|value| value.is_known())
        });
        for value in table.rows.iter_mut().flatten() {
            if let Value::Number(number) = value {
                *value = number.to_string().into();
            }
        }
    }
    output.table(table)
}
