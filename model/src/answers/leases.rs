//! Placements, leases, and the requests that wait for one.

use std::slice;

use gpuinv_proto::v1::{Allotment, Lease, Waiter};

use super::Document;
use crate::{
    Table, Value,
    fields::{self, Gpu, GpuRow, Subject},
    hostlist,
};

pub fn rows(allotments: &[Allotment]) -> impl Iterator<Item = GpuRow<'_>> {
    allotments.iter().flat_map(|allotment| &allotment.gpus).filter_map(GpuRow::from_message)
}

pub fn table(allotments: &[Allotment]) -> Table {
    fields::table(Gpu::fields(), rows(allotments))
}

fn with_allotments(record: Value, allotments: &[Allotment]) -> Document<'_> {
    let gpus = |allotment| table(slice::from_ref(allotment)).into_records();
    Document::new(record)
        .with_list("nodes", allotments.iter().map(node_record))
        .with_list("gpus", allotments.iter().flat_map(gpus))
}

pub fn node_record(allotment: &Allotment) -> Value {
    let variables = allotment.environment.iter().map(|(name, value)| (name.as_str(), value.into()));
    Value::record([
        ("node", (&allotment.node).into()),
        ("uuids", allotment.uuids.iter().collect()),
        ("environment", Value::record(variables)),
        ("cpus", (&allotment.cpus).into()),
        ("connection", (&allotment.connection).into()),
    ])
}

pub fn placement(revision: u64, allotments: &[Allotment]) -> Document<'_> {
    with_allotments(Value::record([("revision", revision.into())]), allotments)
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

pub fn lease(lease: &Lease) -> Document<'_> {
    with_allotments(lease_record(lease), &lease.allotments)
}

/// A lease as one row, for the formats that cannot nest.
pub fn lease_summary(lease: &Lease) -> Value {
    let hosts = lease.allotments.iter().map(|allotment| allotment.node.as_str());
    lease_record(lease)
        .with("hosts", hostlist::compress(hosts).into())
        .with("gpu_count", rows(&lease.allotments).count().into())
}

pub fn released(id: &str, revision: u64) -> Value {
    Value::record([("id", id.into()), ("revision", revision.into())])
}

/// A waiter, with its position in the whole queue.
pub fn waiter((position, waiter): &(u32, Waiter)) -> Value {
    let text = |text: &String| Value::from(Some(text).filter(|text| !text.is_empty()));
    let demand = waiter.demand.as_ref();
    let targets = Some(&waiter.targets).filter(|targets| !targets.is_empty());
    Value::record([
        ("position", (*position).into()),
        ("owner", (&waiter.owner).into()),
        ("since", Value::Time(waiter.since_ms)),
        ("node", demand.map(|demand| text(&demand.node)).into()),
        ("gpus", demand.map(|demand| demand.gpus_per_node).into()),
        ("nodes", demand.map(|demand| demand.node_count.max(1)).into()),
        ("filter", demand.map(|demand| text(&demand.filter)).into()),
        ("within", demand.map(|demand| text(&demand.within)).into()),
        ("mig", demand.map(|demand| text(&demand.mig_profile)).into()),
        ("targets", targets.map(Value::from_iter).into()),
        ("note", text(&waiter.note)),
        ("reason", text(&waiter.reason)),
    ])
}
