//! A field as queries use it: of a GPU, a node, a port or a job, a label, or an OpenCL property.

use std::{collections::BTreeSet, sync::Arc};

use gpuinv_model::{
    Column, Value, ValueType,
    fields::{
        self, Gpu, GpuRow, Job, JobRow, Node, NodeRow, Origin, Port, PortRow, Subject, Traits,
    },
};

use crate::state::Ledger;

/// A node, and perhaps one of its GPUs or ports. A job goes with an empty node.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub ledger: &'a Ledger,
    pub node: &'a NodeRow<'a>,
    pub gpu: Option<&'a GpuRow<'a>>,
    pub port: Option<&'a PortRow<'a>>,
    pub job: Option<&'a JobRow<'a>>,
}

impl<'a> Row<'a> {
    pub(crate) fn new(ledger: &'a Ledger, node: &'a NodeRow<'a>) -> Self {
        Self { ledger, node, gpu: None, port: None, job: None }
    }
}

#[derive(Clone)]
pub(crate) struct Field {
    pub column: Column,
    pub of_gpu: bool,
    pub(super) of_job: bool,
    pub origin: Origin,
    pub traits: Traits,
    pub(super) is_label: bool,
    pub(super) get: Arc<dyn Fn(Row) -> Value + Send + Sync>,
}

impl Field {
    pub(crate) fn value(&self, row: Row) -> Value {
        (self.get)(row)
    }

    pub(super) fn needs_samples(&self) -> bool {
        !self.origin.in_ledger()
    }

    fn new<S: Subject>(
        field: &fields::Field<S>,
        get: impl Fn(Row) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self {
            column: field.column.clone(),
            of_gpu: false,
            of_job: false,
            origin: field.origin,
            traits: field.traits.clone(),
            is_label: false,
            get: Arc::new(get),
        }
    }

    pub(super) fn of_gpu(field: &'static fields::Field<Gpu>) -> Self {
        let get = |row: Row| row.gpu.map(|gpu| field.value(gpu)).unwrap_or_default();
        Self { of_gpu: true, ..Self::new(field, get) }
    }

    pub(super) fn of_node(field: &'static fields::Field<Node>) -> Self {
        Self::new(field, |row| field.value(row.node))
    }

    pub(super) fn of_port(field: &'static fields::Field<Port>) -> Self {
        Self::new(field, |row| row.port.map(|port| field.value(port)).unwrap_or_default())
    }

    pub(super) fn of_job(field: &'static fields::Field<Job>) -> Self {
        let get = |row: Row| row.job.map(|job| field.value(job)).unwrap_or_default();
        Self { of_job: true, ..Self::new(field, get) }
    }

    pub(crate) fn is_node_name(&self) -> bool {
        self.column.value_type == ValueType::Host
    }
}

/// Drops repeated fields, because a JSON object cannot have one name twice.
pub(super) fn keep_distinct(fields: &mut Vec<Field>) {
    let mut seen = BTreeSet::new();
    fields.retain(|field| seen.insert(field.column.name.clone()));
}
