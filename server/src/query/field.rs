//! A field as queries use it: of a GPU or a node, a label, or an OpenCL property.

use std::{collections::BTreeSet, sync::Arc};

use gpuinv_model::{
    Column, Value, ValueType,
    fields::{self, Gpu, GpuRow, Node, NodeRow, Origin, Traits},
};

use crate::state::Ledger;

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

    pub(super) fn of_gpu(field: &'static fields::Field<Gpu>) -> Self {
        let get = Arc::new(|row: Row| row.gpu.map(|gpu| field.value(gpu)).unwrap_or_default());
        Self {
            column: field.column.clone(),
            of_gpu: true,
            origin: field.origin,
            traits: field.traits.clone(),
            is_label: false,
            get,
        }
    }

    pub(super) fn of_node(field: &'static fields::Field<Node>) -> Self {
        let get = Arc::new(|row: Row| field.value(row.node));
        Self {
            column: field.column.clone(),
            of_gpu: false,
            origin: field.origin,
            traits: field.traits.clone(),
            is_label: false,
            get,
        }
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
