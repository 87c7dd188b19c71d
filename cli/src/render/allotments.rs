//! Placements and leases.

use gpuinv_model::{
    Table, Value,
    fields::{self, Gpu, GpuRow, Subject},
    hostlist, time,
};
use gpuinv_proto::v1::{Allotment, Lease};
use gpuinv_terminal::{Format, Output, escape, indented};

const GPU_SUMMARY: [&str; 6] = ["pci", "index", "model", "numa", "nics", "uuid"];

fn rows(allotments: &[Allotment]) -> impl Iterator<Item = GpuRow<'_>> {
    allotments.iter().flat_map(|allotment| &allotment.gpus).filter_map(GpuRow::from_message)
}

fn table(allotments: &[Allotment]) -> Table {
    fields::table(Gpu::fields(), rows(allotments))
}

fn with_allotments(record: Value, allotments: &[Allotment]) -> Value {
    let node = |allotment: &Allotment| {
        Value::record([
            ("node", (&allotment.node).into()),
            ("uuids", allotment.uuids.iter().collect()),
            (
                "environment",
                Value::record(
                    allotment.environment.iter().map(|(name, value)| (name.as_str(), value.into())),
                ),
            ),
            ("cpus", (&allotment.cpus).into()),
            ("connection", (&allotment.connection).into()),
        ])
    };
    record
        .with("nodes", allotments.iter().map(node).collect())
        .with("gpus", table(allotments).into_records().collect())
}

fn text(allotments: &[Allotment]) -> String {
    let columns = fields::select::<Gpu>(&GPU_SUMMARY).unwrap_or_default();
    let describe = |allotment: &Allotment| {
        let connection = allotment
            .connection
            .as_ref()
            .map(|way| format!(", connected by {way}"))
            .unwrap_or_default();
        let gpus = fields::table(&columns, allotment.gpus.iter().filter_map(GpuRow::from_message));
        let variables = allotment.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let lines =
            variables.chain(allotment.cpus.iter().map(|cpus| format!("CPUs to pin to: {cpus}")));
        let lines: String = lines.map(|line| format!("  {}\n", escape(&line))).collect();
        format!(
            "{}\n{}{lines}",
            escape(&allotment.node),
            indented(&escape(&format!("GPUs{connection}")), gpus)
        )
    };
    allotments.iter().map(describe).collect::<Vec<_>>().join("\n")
}

pub(crate) fn placement(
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
    let heading = format!(
        "Lease {} of {}, until {}",
        lease.id,
        lease.owner,
        time::local(lease.expires_ms, false)
    );
    match output.format {
        Format::Table | Format::Json => output.document(
            || format!("{}\n\n{}", escape(&heading), text(&lease.allotments)),
            || with_allotments(lease_record(lease), &lease.allotments),
            Table::default,
        ),
        _ => print_leases(output, std::slice::from_ref(lease)),
    }
}

pub(crate) fn print_leases(output: Output, leases: &[Lease]) -> anyhow::Result<()> {
    let brief = |lease: &Lease| {
        let nodes =
            hostlist::compress(lease.allotments.iter().map(|allotment| allotment.node.as_str()));
        lease_record(lease)
            .with("nodes", nodes.into())
            .with("gpus", rows(&lease.allotments).count().into())
    };
    let table = match output.format {
        Format::Json | Format::Jsonl => {
            super::records(leases, |lease| with_allotments(lease_record(lease), &lease.allotments))
        }
        Format::Hostlist => {
            table(&leases.iter().flat_map(|lease| lease.allotments.clone()).collect::<Vec<_>>())
        }
        _ => super::records(leases, brief),
    };
    super::table_or(output, table, "No leases.")
}
