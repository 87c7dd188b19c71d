//! Tables as CSV that is safe to open in a spreadsheet.

use gpuinv_model::{Table, Value};

use crate::escape;

pub(crate) fn csv(table: &Table) -> anyhow::Result<String> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    if !table.columns.is_empty() {
        writer.write_record(table.columns.iter().map(|column| text(&column.name)))?;
    }
    for row in &table.rows {
        writer.write_record(row.iter().map(|value| match value {
            Value::Integer(_) | Value::Number(_) => value.to_string(),
            _ => text(&value.to_string()),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A leading apostrophe keeps a spreadsheet from running text as a formula.
fn text(text: &str) -> String {
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if formula { "'" } else { "" }, escape(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_stay_text_and_negative_numbers_stay_numbers() {
        let record = Value::record([
            ("model", "=cmd|'/c calc'!A1".into()),
            ("skew", (-3i64).into()),
            ("name", "a,\"b\"\n".into()),
            ("temp", Value::Unknown),
        ]);
        assert_eq!(
            csv(&Table::from_records([record])).unwrap(),
            "model,skew,name,temp\n'=cmd|'/c calc'!A1,-3,\"a,\"\"b\"\"\\n\",\n"
        );
    }
}
