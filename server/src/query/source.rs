//! The rows that a table is made from.

use gpuinv_model::Value;
use gpuinv_proto::v1::Subject;

use super::{Catalogue, Chosen, Field, Row};
use crate::fleet::Fleet;

pub(super) struct Source<'a> {
    pub fleet: &'a Fleet,
    pub chosen: &'a Chosen,
    pub catalogue: Catalogue<'a>,
    pub now_ms: i64,
}

impl Source<'_> {
    pub(super) fn field(&self, name: &str) -> Result<Field, String> {
        let field = self.catalogue.find(name)?;
        if field.of_gpu && self.catalogue.subject == Subject::Nodes {
            return Err(format!("'{}' is a GPU's field; list GPUs to see it", field.column.name));
        }
        Ok(field)
    }

    pub(super) fn values(&self, fields: &[Field]) -> Vec<Vec<Value>> {
        let mut rows = Vec::new();
        let mut add = |row: Row| rows.push(fields.iter().map(|field| field.value(row)).collect());
        let needs_samples = fields.iter().any(Field::needs_samples);
        for (node, slots) in self.chosen.nodes(self.fleet, self.now_ms) {
            let row = Row { ledger: &self.fleet.ledger, node: &node.row(), gpu: None };
            let node = node.without_samples_unless(needs_samples);
            match self.catalogue.subject {
                Subject::Nodes => add(row),
                _ => slots
                    .into_iter()
                    .for_each(|slot| add(Row { gpu: Some(&node.gpu_row(slot)), ..row })),
            }
        }
        rows
    }
}
