//! Nodes, GPUs or ports as a table: chosen columns, sorted, limited, perhaps grouped.

use std::cmp::Ordering;

use gpuinv_model::{Column, Table, Value};
use gpuinv_proto::v1::QueryRequest;

use super::{Catalogue, Field, Selected, field::keep_distinct, group, sort::order, source::Source};
use crate::state::Fleet;

const MAX_COLUMNS: usize = 256;

type Rows<'a> = Box<dyn Iterator<Item = Vec<Value>> + 'a>;

pub(super) fn check_field_count(count: usize) -> Result<(), String> {
    if count > MAX_COLUMNS {
        return Err(format!("a query names at most {MAX_COLUMNS} fields"));
    }
    Ok(())
}

/// The columns and the rows. A list's rows are made one by one, since all at once can be very large.
pub(crate) fn table<'a>(
    fleet: &'a Fleet,
    selected: &'a Selected,
    request: &QueryRequest,
    now_ms: i64,
) -> Result<(Vec<Column>, Rows<'a>), String> {
    check_field_count(request.columns.len() + request.sort.len() + request.group_by.len())?;
    let catalogue =
        Catalogue { ledger: &fleet.ledger, subject: request.subject(), ledger_only: false };
    let source = Source { fleet, selected, catalogue, now_ms };
    let sort: Vec<_> = request.sort.iter().map(|key| sort_key(key)).collect();
    let limit = request.limit.map_or(usize::MAX, |limit| limit as usize);
    if request.group_by.is_empty() {
        return list(&source, &request.columns, &sort, limit);
    }
    // The columns to sort by follow those that are shown.
    let (Table { mut columns, mut rows }, shown) =
        group::table(&source, &request.group_by, &request.columns, &sort)?;
    let keys = columns.split_off(shown);
    rows.sort_by(|a, b| compare(&keys, &sort, &a[shown..], &b[shown..]));
    rows.iter_mut().for_each(|row| row.truncate(shown));
    Ok((columns, Box::new(rows.into_iter().take(limit))))
}

pub(super) fn compare(
    keys: &[Column],
    sort: &[(&str, bool)],
    a: &[Value],
    b: &[Value],
) -> Ordering {
    let mut orders = keys.iter().zip(sort).zip(a.iter().zip(b)).map(|((key, sort), (a, b))| {
        let descending = sort.1 && a.is_known() && b.is_known();
        if descending { order(key, b, a) } else { order(key, a, b) }
    });
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// The name, and whether the highest comes first: `-temp`, `temp:desc` or `temp desc`.
pub(super) fn sort_key(typed: &str) -> (&str, bool) {
    let typed = typed.trim();
    match typed.rsplit_once([':', ' ']) {
        Some((name, direction)) if direction.eq_ignore_ascii_case("desc") => (name, true),
        Some((name, direction)) if direction.eq_ignore_ascii_case("asc") => (name, false),
        _ => (typed.trim_start_matches(['-', '+']), typed.starts_with('-')),
    }
}

fn list<'a>(
    source: &Source<'a>,
    columns: &[String],
    sort: &[(&str, bool)],
    limit: usize,
) -> Result<(Vec<Column>, Rows<'a>), String> {
    let columns_of = |fields: &[Field]| Vec::from_iter(fields.iter().map(|it| it.column.clone()));
    let mut fields = match columns {
        [] => source.catalogue.all(),
        _ => columns.iter().map(|name| source.field(name)).collect::<Result<_, _>>()?,
    };
    keep_distinct(&mut fields);
    let mut row_keys = source.row_keys();
    if !sort.is_empty() {
        let keys: Vec<_> =
            sort.iter().map(|(name, _)| source.field(name)).collect::<Result<_, _>>()?;
        let key_columns = columns_of(&keys);
        let mut keyed: Vec<_> = source.read(keys, row_keys.clone()).zip(row_keys).collect();
        keyed.sort_by(|(a, _), (b, _)| compare(&key_columns, sort, a, b));
        row_keys = keyed.into_iter().map(|(_, row_key)| row_key).collect();
    }
    row_keys.truncate(limit);
    Ok((columns_of(&fields), Box::new(source.read(fields, row_keys))))
}
