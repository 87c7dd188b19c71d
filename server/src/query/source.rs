//! The rows that a table is made from.

use gpuinv_model::{Value, fields::NodeRow};
use gpuinv_proto::v1::{NetworkPort, Subject};

use super::{Catalogue, Field, Row, Selected};
use crate::state::{
    Fleet,
    record::{PortHistory, Slot},
    view::NodeView,
};

pub(super) struct Source<'a> {
    pub fleet: &'a Fleet,
    pub selected: &'a Selected,
    pub catalogue: Catalogue<'a>,
    pub now_ms: i64,
}

pub(super) type RowKey<'a> = (NodeView<'a>, Item<'a>);

/// What of a node a row is about.
#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Node,
    Gpu(&'a Slot),
    Port(&'a NetworkPort, &'a PortHistory),
}

impl<'a> Source<'a> {
    pub(super) fn field(&self, name: &str) -> Result<Field, String> {
        let field = self.catalogue.find(name)?;
        if field.of_gpu && self.catalogue.subject != Subject::Gpus {
            return Err(format!("'{}' is a GPU's field; list GPUs to see it", field.column.name));
        }
        Ok(field)
    }

    /// What each row is about, in natural order.
    pub(super) fn row_keys(&self) -> Vec<RowKey<'a>> {
        let mut row_keys = Vec::new();
        for (node, slots) in self.selected.nodes(self.fleet, self.now_ms) {
            match self.catalogue.subject {
                Subject::Nodes => row_keys.push((node, Item::Node)),
                Subject::Ports => {
                    let ports = self.selected.ports(node);
                    row_keys.extend(ports.map(|(port, history)| (node, Item::Port(port, history))))
                }
                _ => row_keys.extend(slots.into_iter().map(|slot| (node, Item::Gpu(slot)))),
            }
        }
        row_keys
    }

    /// Makes each row only when it is asked for.
    pub(super) fn read(
        &self,
        fields: Vec<Field>,
        row_keys: Vec<RowKey<'a>>,
    ) -> impl Iterator<Item = Vec<Value>> + use<'a> {
        let needs_samples = fields.iter().any(Field::needs_samples);
        let mut last_node: Option<NodeRow<'a>> = None;
        row_keys.into_iter().map(move |(node, item)| {
            last_node.take_if(|last| !std::ptr::eq(last.name, node.name));
            let view = node.without_samples_unless(needs_samples);
            let (gpu, port) = match item {
                Item::Node => (None, None),
                Item::Gpu(slot) => (Some(view.gpu_row(slot)), None),
                Item::Port(port, history) => (None, Some(view.port_row(port, history))),
            };
            let node_row = last_node.get_or_insert_with(|| node.row());
            let row =
                Row { gpu: gpu.as_ref(), port: port.as_ref(), ..Row::new(node.ledger(), node_row) };
            fields.iter().map(|field| field.value(row)).collect()
        })
    }
}
