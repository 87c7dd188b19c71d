//! Tables and pages as Markdown, in which text from nodes stays text.

use gpuinv_model::Table;

use crate::{escape, human};

pub fn table(table: &Table) -> String {
    if table.columns.is_empty() {
        return String::new();
    }
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = (0..table.columns.len())
        .map(|at| if human::is_numeric(table, at) { "--:" } else { "---" }.to_owned());
    let names = table.columns.iter().map(|column| text(&column.name));
    let mut lines = line(names.collect()) + &line(rule.collect());
    for row in &table.rows {
        let cells = table.columns.iter().zip(row).map(|(column, value)| human::cell(column, value));
        lines += &line(cells.map(|cell| literal(&cell)).collect());
    }
    lines
}

/// Text that is shown as it is, anywhere but at the start of a line.
pub fn text(text: &str) -> String {
    literal(&escape(text))
}

fn literal(text: &str) -> String {
    let mut literal = String::new();
    let mut in_word = false;
    for c in text.chars() {
        if "\\`*[]<>|&~$@".contains(c) || c == '_' && !in_word {
            literal.push('\\');
        }
        literal.push(c);
        in_word = c.is_alphanumeric();
    }
    literal
}

#[cfg(test)]
mod tests {
    use gpuinv_model::Value;

    use super::*;

    #[test]
    fn markup_in_a_value_is_shown_not_obeyed() {
        let record =
            Value::record([("gpu_model", "a|<b>[c](d) _e_".into()), ("gpus", 8u32.into())]);
        let expected = "| gpu_model | gpus |\n| --- | --: |\n| a\\|\\<b\\>\\[c\\](d) \\_e_ | 8 |\n";
        assert_eq!(table(&Table::from_records([record])), expected);
    }
}
