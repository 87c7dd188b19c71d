//! Every known field of one node or GPU, under headings.

use gpuinv_model::{
    Table, Value,
    fields::{Field, Subject},
};

use crate::human;

/// Unknown and empty fields are left out. Lists of records follow as tables of their own.
pub fn details<S: Subject>(fields: &[Field<S>], row: &S::Row<'_>) -> String {
    let width = fields.iter().map(|field| field.name().len()).max().unwrap_or(0);
    let mut text = String::new();
    let mut tables = String::new();
    for section in fields.chunk_by(|a, b| a.section == b.section) {
        let mut lines = String::new();
        for field in section {
            match field.value(row) {
                Value::Unknown => {}
                Value::List(items) if items.is_empty() => {}
                Value::Record(entries) if entries.is_empty() => {}
                Value::List(items) if matches!(items[0], Value::Record(_)) => {
                    tables += &indented(field.help, Table::of_records(items));
                }
                value => {
                    let value = human::cell(&field.column, &value);
                    lines += &format!("    {:width$}  {value}\n", field.name());
                }
            }
        }
        if !lines.is_empty() {
            text += &format!("  {}\n{lines}", section[0].section);
        }
    }
    text + &tables
}

/// A table under a heading, without the columns that say nothing. Empty for no rows.
pub fn indented(heading: &str, mut table: Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    table.retain_columns(|_, values| values.iter().any(|value| value.is_known()));
    let lines: String = human::table(&table).lines().map(|line| format!("    {line}\n")).collect();
    format!("  {heading}\n{lines}")
}
