//! Every known field of one node or GPU, under headings.

use gpuinv_model::{
    Table, Value,
    fields::{Field, Subject},
};

use crate::{fit::GAP, human};

const INDENT: &str = "    ";
const NARROWEST_VALUE: usize = 12;

/// Unknown and empty fields are left out. Lists of records follow as tables of their own.
pub fn details<S: Subject>(fields: &[Field<S>], row: &S::Row<'_>) -> String {
    let width = fields.iter().map(|field| field.name().len()).max().unwrap_or(0);
    let for_values = room().map(|room| room.saturating_sub(width + GAP).max(NARROWEST_VALUE));
    let mut text = String::new();
    let mut tables = String::new();
    for section in fields.chunk_by(|a, b| a.section == b.section) {
        let mut lines = Vec::new();
        for field in section {
            match field.value(row) {
                Value::Unknown => {}
                Value::List(items) if items.is_empty() => {}
                Value::Record(entries) if entries.is_empty() => {}
                Value::List(items) if matches!(items[0], Value::Record(_)) => {
                    tables += &indented(field.help, Table::from_records(items));
                }
                value => {
                    lines.push(vec![field.name().to_owned(), human::cell(&field.column, &value)])
                }
            }
        }
        if !lines.is_empty() {
            let widths = [width].into_iter().chain(for_values);
            text += &under(section[0].section, &human::grid_within(lines, |_| false, widths));
        }
    }
    text + &tables
}

/// A table under a heading, without the columns that are empty in every row. Empty for no rows.
pub fn indented(heading: &str, mut table: Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    table.retain_columns(|_, values| values.iter().any(|value| value.is_known()));
    under(heading, &human::table_within(&table, room()))
}

fn room() -> Option<usize> {
    human::terminal_width().map(|width| width.saturating_sub(INDENT.len()))
}

fn under(heading: &str, text: &str) -> String {
    let lines: String = text.lines().map(|line| format!("{INDENT}{line}\n")).collect();
    format!("  {heading}\n{lines}")
}
