//! Nodes or GPUs as a table: chosen columns, sorted, limited, perhaps grouped.

use gpuinv_model::{Column, Table};
use gpuinv_proto::v1::QueryRequest;

use super::{Catalogue, Chosen, field::keep_distinct, group, order::order, source::Source};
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
        true => listed(&source, &request.columns, &sort)?,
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

fn listed(
    source: &Source,
    columns: &[String],
    sort: &[(&str, bool)],
) -> Result<(Table, usize), String> {
    let mut fields = match columns {
        [] => source.catalogue.all(),
        _ => columns.iter().map(|name| source.field(name)).collect::<Result<_, _>>()?,
    };
    keep_distinct(&mut fields);
    let shown = fields.len();
    for (name, _) in sort {
        fields.push(source.field(name)?);
    }
    let rows = source.values(&fields);
    Ok((Table { columns: fields.into_iter().map(|field| field.column).collect(), rows }, shown))
}
