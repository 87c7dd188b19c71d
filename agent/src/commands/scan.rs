//! `gpuinv-agent scan`

use clap::Args;
use gpuinv_model::{
    Table, Value,
    fields::{self, Field, Gpu, GpuRow, Node, NodeRow, Subject},
};
use gpuinv_program::note;
use gpuinv_proto::v1::NodeStatus;
use gpuinv_terminal::{Output, details, escape, human};

use super::topology;
use crate::{collector::Collector, correlate, options::MachineOptions};

const SUMMARY: [&str; 11] = [
    "pci", "model", "memory", "driver", "state", "sources", "index", "minor", "opencl", "serial",
    "uuid",
];

/// Show this machine's GPUs, without a server
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv-agent scan\n  gpuinv-agent scan -o json | jq '.gpus[].uuid'"
)]
pub(super) struct Scan {
    /// Show all that is known of the node and each GPU
    #[arg(long, short, conflicts_with = "topology")]
    long: bool,
    /// Show how each GPU is connected to each other
    #[arg(long)]
    topology: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    machine: MachineOptions,
}

impl Scan {
    pub(super) async fn execute(self) -> anyhow::Result<()> {
        let seen = Collector::start(&self.machine, false).await?.seen;
        let (inventory, omissions) = correlate::inventory_and_omissions(&seen);
        for omission in omissions.into_iter().chain(correlate::omitted_processes(&seen)) {
            note(&format!("Left out, because of a limit: {omission}"));
        }
        if self.topology {
            return topology::print(&inventory.gpus, self.output);
        }
        let status = NodeStatus {
            processes: correlate::processes(&inventory.gpus, &seen.samples),
            source_durations_ms: correlate::source_durations(&seen),
            ..NodeStatus::default()
        };
        let facts = inventory.node.unwrap_or_default();
        let node = NodeRow {
            gpus: inventory.gpus.iter().collect(),
            status: Some(&status),
            ..NodeRow::new(&seen.hostname, &facts)
        };
        let row = |gpu| GpuRow {
            latest: correlate::readings(gpu, &seen.samples).into(),
            processes: &status.processes,
            ..GpuRow::new(&seen.hostname, gpu)
        };
        let gpus: Vec<_> = inventory.gpus.iter().map(row).collect();
        let text = if self.long { long(&node, &gpus) } else { summary(&node, &gpus)? };
        let table = || fields::table(&known_on_node::<Gpu>(), gpus.iter().cloned());
        let of_node =
            |name| Field::<Node>::named(name).map(|field| field.value(&node)).unwrap_or_default();
        let document = || {
            let mut node = fields::table(&known_on_node::<Node>(), [node.clone()]).into_records();
            Value::record([
                ("gpus", table().into_records().collect()),
                ("sources", of_node("sources")),
                ("node", node.next().into()),
            ])
        };
        self.output.document(|| text, document, table)
    }
}

fn known_on_node<S: Subject>() -> Vec<Field<S>> {
    S::fields().iter().filter(|field| field.origin.on_node()).cloned().collect()
}

fn long(node: &NodeRow, gpus: &[GpuRow]) -> String {
    let gpu_fields = known_on_node::<Gpu>();
    let each = gpus
        .iter()
        .map(|gpu| format!("\nGPU {}\n{}", escape(&gpu.facts.slot), details(&gpu_fields, gpu)));
    format!("Node {}\n{}", escape(node.name), details(&known_on_node::<Node>(), node))
        + &each.collect::<String>()
}

fn summary(node: &NodeRow, gpus: &[GpuRow]) -> anyhow::Result<String> {
    let columns = fields::select::<Gpu>(&SUMMARY).map_err(anyhow::Error::msg)?;
    let mut text = match gpus {
        [] => "No GPUs found.\n".to_owned(),
        _ => human::table(&fields::table(&columns, gpus.iter().cloned())),
    };
    for gpu in gpus {
        if let Some(reason) = &gpu.facts.state_reason {
            text += &format!("{}: {}\n", escape(&gpu.facts.slot), escape(reason));
        }
    }
    for (name, heading) in [("other_opencl", "Other OpenCL devices"), ("sources", "Sources")] {
        if let Value::List(records) =
            Field::<Node>::named(name).map_err(anyhow::Error::msg)?.value(node)
            && !records.is_empty()
        {
            text += &format!("\n{heading}\n{}", human::table(&Table::from_records(records)));
        }
    }
    if !node.facts.unreadable.is_empty() {
        text += &format!(
            "\nNot readable by this user: {}\n",
            escape(&node.facts.unreadable.join(", "))
        );
    }
    Ok(text)
}
