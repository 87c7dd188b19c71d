//! Placements, leases, and the requests that wait for one.

use std::slice;

use gpuinv_model::{
    Table, Value,
    fields::{self, Gpu, GpuRow, Subject},
    hostlist, time,
};
use gpuinv_proto::v1::{Allotment, Lease, Waiter};
use gpuinv_terminal::{Format, Output, escape, indented};

use super::tables::{narrowed, table_of, table_or};

const GPU_SUMMARY: [&str; 6] = ["pci", "index", "model", "numa", "nics", "uuid"];

fn rows(allotments: &[Allotment]) -> impl Iterator<Item = GpuRow<'_>> {
    allotments.iter().flat_map(|allotment| &allotment.gpus).filter_map(GpuRow::from_message)
}

fn table(allotments: &[Allotment]) -> Table {
    fields::table(Gpu::fields(), rows(allotments))
}

fn with_allotments(record: Value, allotments: &[Allotment]) -> Value {
    record
        .with("nodes", allotments.iter().map(node_record).collect())
        .with("gpus", table(allotments).into_records().collect())
}

fn node_record(allotment: &Allotment) -> Value {
    let variables = allotment.environment.iter().map(|(name, value)| (name.as_str(), value.into()));
    Value::record([
        ("node", (&allotment.node).into()),
        ("uuids", allotment.uuids.iter().collect()),
        ("environment", Value::record(variables)),
        ("cpus", (&allotment.cpus).into()),
        ("connection", (&allotment.connection).into()),
    ])
}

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
    let document = || with_allotments(Value::record([("revision", revision.into())]), allotments);
    output.document(|| text(allotments), document, || table(allotments))
}

fn lease_record(lease: &Lease) -> Value {
    Value::record([
        ("id", (&lease.id).into()),
        ("owner", (&lease.owner).into()),
        ("revision", lease.revision.into()),
        ("since", Value::Time(lease.since_ms)),
        ("expires", Value::Time(lease.expires_ms)),
        ("note", Some(&lease.note).filter(|note| !note.is_empty()).into()),
    ])
}

pub(crate) fn print_lease(output: Output, lease: &Lease) -> anyhow::Result<()> {
    let until = time::local(lease.expires_ms, false);
    let heading = format!("Lease {} of {}, until {until}", lease.id, lease.owner);
    match output.format {
        Format::Table | Format::Json => output.document(
            || format!("{}\n\n{}", escape(&heading), text(&lease.allotments)),
            || with_allotments(lease_record(lease), &lease.allotments),
            Table::default,
        ),
        _ => print_leases(output, slice::from_ref(lease)),
    }
}

pub(crate) fn print_leases(output: Output, leases: &[Lease]) -> anyhow::Result<()> {
    let brief = |lease: &Lease| {
        let hosts =
            hostlist::compress(lease.allotments.iter().map(|allotment| allotment.node.as_str()));
        lease_record(lease)
            .with("hosts", hosts.into())
            .with("gpu_count", rows(&lease.allotments).count().into())
    };
    let table = match output.format {
        Format::Json | Format::Jsonl => {
            table_of(leases, |lease| with_allotments(lease_record(lease), &lease.allotments))
        }
        Format::Hostlist => {
            table(&leases.iter().flat_map(|lease| lease.allotments.clone()).collect::<Vec<_>>())
        }
        _ => table_of(leases, brief),
    };
    table_or(output, table, "No leases.")
}

/// Each waiter comes with its position in the whole queue.
pub(crate) fn print_queue(output: Output, queue: &[(u32, Waiter)]) -> anyhow::Result<()> {
    const COLUMNS: [&str; 12] = [
        "position", "owner", "since", "node", "gpus", "nodes", "filter", "within", "mig",
        "targets", "note", "reason",
    ];
    let text = |text: &String| Value::from(Some(text).filter(|text| !text.is_empty()));
    let record = |(position, waiter): &(u32, Waiter)| {
        let demand = waiter.demand.as_ref();
        let targets = Some(&waiter.targets).filter(|targets| !targets.is_empty());
        let values: [Value; 12] = [
            (*position).into(),
            (&waiter.owner).into(),
            Value::Time(waiter.since_ms),
            demand.map(|demand| text(&demand.node)).into(),
            demand.map(|demand| demand.gpus_per_node).into(),
            demand.map(|demand| demand.node_count.max(1)).into(),
            demand.map(|demand| text(&demand.filter)).into(),
            demand.map(|demand| text(&demand.within)).into(),
            demand.map(|demand| text(&demand.mig_profile)).into(),
            targets.map(Value::from_iter).into(),
            text(&waiter.note),
            text(&waiter.reason),
        ];
        Value::record(COLUMNS.into_iter().zip(values))
    };
    let table = table_of(queue, record);
    let table =
        if output.for_people() && !queue.is_empty() { narrowed(table, &COLUMNS) } else { table };
    table_or(output, table, "Nothing waits.")
}
