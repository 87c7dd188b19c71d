//! Answers that are more than a plain table.

mod allotments;
mod dossier;
mod findings;
mod sparklines;

pub(crate) use allotments::{placement, print_lease, print_leases};
pub(crate) use dossier::Dossier;
pub(crate) use findings::{findings, nagios};
use gpuinv_model::{Table, Value};
use gpuinv_terminal::{Output, program::note};
pub(crate) use sparklines::sparklines;

/// People are told that there is nothing, where programs get an empty list.
pub(crate) fn table_or(output: Output, table: Table, when_empty: &str) -> anyhow::Result<()> {
    if table.rows.is_empty() && output.for_people() {
        note(when_empty);
        return Ok(());
    }
    output.table(table)
}

/// A table of records that has its columns even with no rows.
pub(crate) fn records<'a, T: Default + 'a>(
    items: impl IntoIterator<Item = &'a T>,
    record: impl Fn(&T) -> Value,
) -> Table {
    let mut table =
        Table::of_records([record(&T::default())].into_iter().chain(items.into_iter().map(record)));
    table.rows.remove(0);
    table
}

/// The named columns, without those that say nothing.
pub(crate) fn narrowed(mut table: Table, names: &[&str]) -> Table {
    table.retain_columns(|column, values| {
        names.contains(&column.name.as_str()) && values.into_iter().any(Value::is_known)
    });
    table
}
