//! Placements, leases, and the requests that wait for one.

use std::slice;

use gpuinv_model::{
    Table, Value,
    answers::leases::{self, rows, table},
    fields::{self, Gpu},
    time,
};
use gpuinv_proto::v1::{Allotment, Lease, Waiter};
use gpuinv_terminal::{Format, Output, escape, indented};

use super::tables::{table_of, table_or};

const GPU_SUMMARY: [&str; 6] = ["pci", "index", "model", "numa", "nics", "uuid"];

fn text(allotments: &[Allotment]) -> String {
    allotments.iter().map(node_text).collect::<Vec<_>>().join("\n")
}

fn node_text(allotment: &Allotment) -> String {
    let heading = match &allotment.connection {
        Some(way) => format!("GPUs, connected by {}", escape(way)),
        None => "GPUs".to_owned(),
    };
    let columns = fields::select::<Gpu>(&GPU_SUMMARY).unwrap_or_default();
    let gpus = indented(&heading, fields::table(&columns, rows(slice::from_ref(allotment))));
    let variables = allotment.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let cpus = allotment.cpus.iter().map(|cpus| format!("CPUs to pin to: {cpus}"));
    let lines: String =
        variables.chain(cpus).map(|line| format!("  {}\n", escape(&line))).collect();
    format!("{}\n{gpus}{lines}", escape(&allotment.node))
}

pub(crate) fn print_placement(
    output: Output,
    revision: u64,
    allotments: &[Allotment],
) -> anyhow::Result<()> {
    let document = || leases::placement(revision, allotments).into_value();
    output.document(|| text(allotments), document, || table(allotments))
}

pub(crate) fn print_lease(output: Output, lease: &Lease) -> anyhow::Result<()> {
    let until = time::local(lease.expires_ms, false);
    let heading = format!("Lease {} of {}, until {until}", lease.id, lease.owner);
    match output.format {
        Format::Table | Format::Json => output.document(
            || format!("{}\n\n{}", escape(&heading), text(&lease.allotments)),
            || leases::lease(lease).into_value(),
            Table::default,
        ),
        _ => print_leases(output, slice::from_ref(lease)),
    }
}

pub(crate) fn print_leases(output: Output, leases: &[Lease]) -> anyhow::Result<()> {
    let table = match output.format {
        Format::Json | Format::Jsonl => table_of(leases, |lease| leases::lease(lease).into_value()),
        Format::Hostlist => {
            table(&leases.iter().flat_map(|lease| lease.allotments.clone()).collect::<Vec<_>>())
        }
        _ => table_of(leases, leases::lease_summary),
    };
    table_or(output, table, "No leases.")
}

/// Each waiter comes with its position in the whole queue.
pub(crate) fn print_queue(output: Output, queue: &[(u32, Waiter)]) -> anyhow::Result<()> {
    let mut table = table_of(queue, leases::waiter);
    if output.for_people() && !queue.is_empty() {
        table.retain_columns(|_, values| values.into_iter().any(Value::is_known));
    }
    table_or(output, table, "Nothing waits.")
}
