//! Makes the list from the rows below the header.

use anyhow::{bail, ensure};
use gpuinv_model::{
    assets::{MAX_ROWS, bare_name},
    text::truncate,
};
use gpuinv_proto::v1::{AssetList, AssetRow};

use super::{grid::Row, header::Header};

/// A total's row may have a count in the key's column, which is shorter than this.
const MIN_SERIAL_BYTES: usize = 6;
/// What people write where they have no serial, as `bare_name` leaves it.
const NO_KEYS: [&str; 7] = ["", "na", "none", "null", "unknown", "tbd", "ref"];
const FORMULA_ERRORS: [&str; 7] =
    ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"];

pub(super) fn to_list(
    header: &Header,
    rows: Vec<Row>,
    notes: &mut Vec<String>,
) -> anyhow::Result<AssetList> {
    let mut list = AssetList {
        columns: header.labels.iter().map(|(_, label)| label.clone()).collect(),
        lists_nodes: header.lists_nodes,
        ..AssetList::default()
    };
    let mut remarks = Vec::new();
    // A list that was printed or pasted together repeats its header.
    for row in rows.into_iter().skip(header.at + 1).filter(|row| row.cells != header.cells) {
        if is_remark(header, &row) {
            remarks.push(row);
        } else {
            ensure!(list.rows.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows; split it");
            list.rows.push(to_asset(header, row)?);
        }
    }
    notes.extend(clear_errors(&mut list));
    if let Some(first) = remarks.first() {
        let text = truncate(first.filled().next().map_or("", String::as_str), 40);
        let others = match remarks.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more like it"),
        };
        notes
            .push(format!("Skipped row {} ('{text}') as a remark or total{others}.", first.number));
    }
    list.row_count = list.rows.len() as u32;
    Ok(list)
}

/// Empties the cells in which a formula has failed, and returns a note on the first.
fn clear_errors(list: &mut AssetList) -> Option<String> {
    let mut note = None;
    for AssetRow { number, values, .. } in &mut list.rows {
        for value in values.iter_mut().filter(|value| FORMULA_ERRORS.contains(&value.as_str())) {
            let error = std::mem::take(value);
            note.get_or_insert_with(|| format!("In row {number}: '{error}' counts as empty."));
        }
    }
    note
}

/// A total, a comment, or a line of words alone in the first column, as a heading or a footnote is.
fn is_remark(header: &Header, row: &Row) -> bool {
    let Some(first) = row.filled().next() else { return true };
    let is_alone = row.filled().count() == 1;
    let is_total =
        ["total", "totals", "subtotal", "grandtotal", "sum"].contains(&&*bare_name(first));
    let is_comment = first.starts_with("# ")
        || is_alone && (first.starts_with('#') || bare_name(first).is_empty());
    let is_words = first.contains(' ') && first.contains(char::is_alphabetic);
    let is_prose = is_alone
        && is_words
        && !header.labels.is_empty()
        && row.cells.len() <= header.first_column() + 1;
    let key = row.cell(header.key);
    is_prose || (is_total || is_comment) && (key.len() < MIN_SERIAL_BYTES || key == first)
}

fn to_asset(header: &Header, mut row: Row) -> anyhow::Result<AssetRow> {
    let number = row.number;
    // Columns without a header to the left of all others are row numbers, as pandas writes them.
    for (column, cell) in row.cells.iter().enumerate().skip(header.first_column()) {
        if !cell.is_empty() && header.cells.get(column).is_none_or(String::is_empty) {
            bail!(
                "row {number} has '{}' in column {}, which has no header; \
                 give it one, or quote a value that holds the separator",
                truncate(cell, 40),
                column + 1
            );
        }
    }
    let mut keys =
        [Some(header.key), header.spare_key].into_iter().flatten().map(|at| row.cell(at));
    let Some(key) = keys.find(|key| !NO_KEYS.contains(&&*bare_name(key))) else {
        bail!("row {number} has no {}; fill it in, or remove the row", header.cells[header.key]);
    };
    let key = without_zero_fraction(key).to_owned();
    let mut take = |column| row.cells.get_mut(column).map(std::mem::take).unwrap_or_default();
    let values = header.labels.iter().map(|&(column, _)| take(column)).collect();
    Ok(AssetRow { number, key, values })
}

/// A serial that has been a floating-point number ends in `.0`, and has lost nothing if it is short.
fn without_zero_fraction(key: &str) -> &str {
    let whole = key.strip_suffix(".0").or_else(|| key.strip_suffix(".00"));
    let is_exact = |whole: &&str| whole.len() <= 15 && whole.bytes().all(|it| it.is_ascii_digit());
    whole.filter(is_exact).unwrap_or(key)
}
