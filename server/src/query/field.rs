//! Something that can be read of a node or one of its GPUs.

use std::{collections::BTreeSet, sync::Arc};

use gpuinv_model::{
    Column, THROTTLE_REASONS, Value,
    fields::{self, Gpu, GpuRow, Node, NodeRow, Origin},
};
use gpuinv_proto::v1::Obstacle;

use super::sort::HEALTHS;
use crate::state::Ledger;

const STATES: [&str; 6] =
    ["ok", "unresponsive", "missing", "passthrough", "suspended", "no_driver"];

/// A node, and one of its GPUs if it has any.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub ledger: &'a Ledger,
    pub node: &'a NodeRow<'a>,
    pub gpu: Option<&'a GpuRow<'a>>,
}

#[derive(Clone)]
pub(crate) struct Field {
    pub column: Column,
    pub of_gpu: bool,
    pub origin: Origin,
    pub(super) get: Arc<dyn Fn(Row) -> Value + Send + Sync>,
}

impl Field {
    pub(crate) fn value(&self, row: Row) -> Value {
        (self.get)(row)
    }

    pub(super) fn needs_samples(&self) -> bool {
        !self.origin.in_ledger()
    }

    pub(super) fn of_gpu(field: &'static fields::Field<Gpu>) -> Self {
        let get = Arc::new(|row: Row| row.gpu.map(|gpu| field.value(gpu)).unwrap_or_default());
        Self { column: field.column.clone(), of_gpu: true, origin: field.origin, get }
    }

    pub(super) fn of_node(field: &'static fields::Field<Node>) -> Self {
        let get = Arc::new(|row: Row| field.value(row.node));
        Self { column: field.column.clone(), of_gpu: false, origin: field.origin, get }
    }

    /// The values that it can have, if they are few and fixed.
    pub(super) fn choices(&self) -> Vec<String> {
        let listed = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        match self.column.name.as_str() {
            "health" => listed(&HEALTHS),
            "state" => listed(&STATES),
            "throttle" => listed(&THROTTLE_REASONS),
            "sources" if self.of_gpu => listed(&["sysfs", "nvml", "opencl"]),
            "failing_sources" => listed(&["sysfs", "nvml", "opencl", "kmsg"]),
            "obstacles" => (1..)
                .map_while(|number| Obstacle::try_from(number).ok())
                .map(Obstacle::name)
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// A record in JSON cannot have one name twice.
pub(super) fn keep_distinct(fields: &mut Vec<Field>) {
    let mut seen = BTreeSet::new();
    fields.retain(|field| seen.insert(field.column.name.clone()));
}
