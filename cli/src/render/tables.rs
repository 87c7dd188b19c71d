//! Tables of records.

pub(crate) use gpuinv_model::answers::table_of;
use gpuinv_model::{Table, Value};
use gpuinv_program::note;
use gpuinv_terminal::Output;

/// For an empty table, the text format prints a message, and the others an empty list.
pub(crate) fn table_or(output: Output, table: Table, when_empty: &str) -> anyhow::Result<()> {
    if table.rows.is_empty() && output.for_people() {
        note(when_empty);
        return Ok(());
    }
    output.table(table)
}

/// The named columns, without those that are empty in every row.
pub(crate) fn narrowed(mut table: Table, names: &[&str]) -> Table {
    table.retain_columns(|column, values| {
        names.contains(&column.name.as_str()) && values.into_iter().any(Value::is_known)
    });
    table
}
