//! Nodes or GPUs as a table: chosen columns, sorted, limited, perhaps grouped.

use gpuinv_model::{Column, Table, Value};
use gpuinv_proto::v1::{QueryRequest, Subject};

use super::{
    Catalogue, Chosen, Field, Row,
    field::{keep_distinct, order},
    group,
};
use crate::fleet::Fleet;

const MOST_COLUMNS: usize = 256;

pub(crate) fn table(
    fleet: &Fleet,
    chosen: &Chosen,
    request: &QueryRequest,
    now_ms: i64,
) -> Result<Table, String> {
    if request.columns.len() + request.sort.len() + request.group_by.len() > MOST_COLUMNS {
        return Err(format!("a query names at most {MOST_COLUMNS} fields"));
    }
    let catalogue =
        Catalogue { ledger: &fleet.ledger, subject: request.subject(), ledger_only: false };
    let source = Source { fleet, chosen, catalogue, now_ms };
    let sort: Vec<_> = request.sort.iter().map(|key| sort_key(key)).collect();
    let (mut table, shown) = match request.group_by.is_empty() {
        true => source.listed(&request.columns, &sort)?,
        false => group::table(&source, &request.group_by, &request.columns, &sort)?,
    };
    // The columns to sort by follow those that are shown.
    let keys: Vec<_> = (shown..).zip(&table.columns[shown..]).zip(&sort).collect();
    table.rows.sort_by(|a, b| {
        let compare = |&((at, column), &(_, descending)): &((usize, &Column), &(&str, bool))| {
            let turned = descending && a[at].is_known() && b[at].is_known();
            if turned { order(column, &b[at], &a[at]) } else { order(column, &a[at], &b[at]) }
        };
        keys.iter().map(compare).find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
    });
    table.rows.truncate(request.limit.map_or(usize::MAX, |limit| limit as usize));
    table.columns.truncate(shown);
    table.rows.iter_mut().for_each(|row| row.truncate(shown));
    Ok(table)
}

/// The name, and whether the highest comes first: `-temp`, `temp:desc` or `temp desc`.
fn sort_key(typed: &str) -> (&str, bool) {
    let typed = typed.trim();
    match typed.rsplit_once([':', ' ']) {
        Some((name, way)) if way.eq_ignore_ascii_case("desc") => (name, true),
        Some((name, way)) if way.eq_ignore_ascii_case("asc") => (name, false),
        _ => (typed.trim_start_matches(['-', '+']), typed.starts_with('-')),
    }
}

/// The rows that a table is made from.
pub(super) struct Source<'a> {
    fleet: &'a Fleet,
    chosen: &'a Chosen,
    catalogue: Catalogue<'a>,
    now_ms: i64,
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

    fn listed(&self, columns: &[String], sort: &[(&str, bool)]) -> Result<(Table, usize), String> {
        let mut fields = match columns {
            [] => self.catalogue.all(),
            _ => columns.iter().map(|name| self.field(name)).collect::<Result<_, _>>()?,
        };
        keep_distinct(&mut fields);
        let shown = fields.len();
        for (name, _) in sort {
            fields.push(self.field(name)?);
        }
        let rows = self.values(&fields);
        Ok((Table { columns: fields.into_iter().map(|field| field.column).collect(), rows }, shown))
    }
}
