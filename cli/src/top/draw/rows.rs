//! The rows that are in sight, in the columns that fit.

use gpuinv_model::{Column, Value, ValueType};
use gpuinv_terminal::{
    escape,
    fit::{self, GAP, Need},
    human,
};
use ratatui::{
    style::{Style, Stylize},
    text::Line,
};

use super::{alarm, cut};
use crate::top::{fetch::Rows, page::Viewport};

pub(super) fn lines(
    rows: &Rows,
    cursor: usize,
    viewport: &mut Viewport,
    width: usize,
    height: usize,
) -> Vec<Line<'static>> {
    let Rows { table, sort, .. } = rows;
    viewport.height = height.saturating_sub(1);
    let Some(last) = table.rows.len().checked_sub(1) else {
        return vec!["Nothing to show.".into()];
    };
    let (cursor, further) = (cursor.min(last), viewport.height.saturating_sub(1));
    viewport.first_row = (viewport.first_row.min(last.saturating_sub(further)))
        .clamp(cursor.saturating_sub(further), cursor);
    let in_sight = &table.rows[viewport.first_row..=last.min(viewport.first_row + further)];

    let is_sorted_by = |column: &Column| column.name == sort.field;
    // A flag's column is shown only while some row has it set.
    let says_something = |&(at, column): &(usize, &Column)| {
        column.value_type != ValueType::Flag
            || is_sorted_by(column)
            || table.rows.iter().any(|row| row.get(at) == Some(&Value::Flag(true)))
    };
    let texts = |(at, column): (usize, &Column)| {
        let arrow = if sort.descending { "▼" } else { "▲" };
        let heading =
            escape(&column.name).to_uppercase() + if is_sorted_by(column) { arrow } else { "" };
        let cell = |row: &Vec<Value>| human::cell(column, row.get(at).unwrap_or(&Value::Unknown));
        (column.clone(), Vec::from_iter([heading].into_iter().chain(in_sight.iter().map(cell))))
    };
    let columns: Vec<_> =
        table.columns.iter().enumerate().filter(says_something).map(texts).collect();
    let needs = columns.iter().map(|(column, cells)| {
        let widest = viewport.widths.entry(column.name.clone()).or_default();
        let need = Need::measure(&column.name, cells.iter().map(String::as_str)).at_least(*widest);
        *widest = need.least();
        need.major_if(is_sorted_by(column))
    });
    let widths = fit::widths(&Vec::from_iter(needs), width);

    let mut lines = vec![Line::default(); in_sight.len() + 1];
    for ((column, cells), width) in columns.iter().zip(widths) {
        let Some(width) = width else { continue };
        for (line, cell) in lines.iter_mut().zip(cells) {
            let text = cut(cell, width).style(style(column, cell));
            let padding = " ".repeat(width.saturating_sub(text.width())).into();
            let is_numeric = matches!(column.value_type, ValueType::Number | ValueType::Bytes);
            line.spans.extend(if is_numeric { [padding, text] } else { [text, padding] });
            line.push_span(" ".repeat(GAP));
        }
    }
    lines[0].style = Style::new().bold();
    let marked = &mut lines[cursor - viewport.first_row + 1];
    *marked = Line::from(marked.to_string()).reversed();
    lines
}

fn style(column: &Column, cell: &str) -> Style {
    match column.name.as_str() {
        "health" | "state" => alarm(cell),
        "stale" if cell == "yes" => alarm("stale"),
        _ => Style::new(),
    }
}
