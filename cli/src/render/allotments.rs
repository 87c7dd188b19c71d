//! Placements and leases.

use std::slice;

use gpuinv_model::{
    Table, Value,
    fields::{self, Gpu, GpuRow, Subject},
    hostlist, time,
};
use gpuinv_proto::v1::{Allotment, Lease};
use gpuinv_terminal::{Format, Output, escape, indented};

use super::tables::{table_of, table_or};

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
