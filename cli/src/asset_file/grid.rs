//! A file's cells as tidy text, within a bound on memory.

use anyhow::ensure;

/// A small file can repeat one long text in many cells, or put its cells far apart.
const MAX_GRID_BYTES: usize = 256 << 20;
const MAX_COLUMNS: usize = 256;
/// A label is far shorter. This leaves room for a paragraph above the header.
const MAX_CELL_BYTES: usize = 8 << 10;

/// A row that is not empty. Its last cell is not empty either.
pub(super) struct Row {
    /// As an editor or a spreadsheet shows it.
    pub number: u32,
    pub cells: Vec<String>,
}

impl Row {
    pub(super) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub(super) fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Grid {
    /// In the order of their numbers.
    pub rows: Vec<Row>,
    bytes: usize,
}

impl Grid {
    /// Rows must be begun in order.
    pub(super) fn set(&mut self, number: u32, column: usize, raw: &str) -> anyhow::Result<()> {
        self.spend(raw.len())?;
        let text = tidy(raw);
        if text.is_empty() {
            return Ok(());
        }
        ensure!(column < MAX_COLUMNS, "row {number} has more than {MAX_COLUMNS} columns");
        ensure!(
            text.len() <= MAX_CELL_BYTES,
            "row {number} has a cell of more than {MAX_CELL_BYTES} bytes"
        );
        if self.rows.last().is_none_or(|last| last.number < number) {
            self.spend(size_of::<Row>() + 4 * size_of::<String>())?;
            self.rows.push(Row { number, cells: Vec::new() });
        }
        let Ok(at) = self.rows.binary_search_by_key(&number, |row| row.number) else {
            anyhow::bail!("row {number} is out of order; save the file again");
        };
        let added = (column + 1).saturating_sub(self.rows[at].cells.len());
        self.spend(added * size_of::<String>())?;
        let cells = &mut self.rows[at].cells;
        cells.resize(cells.len() + added, String::new());
        cells[column] = text;
        Ok(())
    }

    /// Gives each row of a merged cell the text that its first row has.
    pub(super) fn fill_down(&mut self, first: u32, last: u32, column: usize) -> anyhow::Result<()> {
        let Ok(at) = self.rows.binary_search_by_key(&first, |row| row.number) else {
            return Ok(());
        };
        let text = self.rows[at].cell(column).to_owned();
        for at in at + 1..self.rows.partition_point(|row| row.number <= last) {
            self.spend(size_of::<String>())?;
            self.set(self.rows[at].number, column, &text)?;
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> anyhow::Result<()> {
        self.bytes += bytes;
        let limit = MAX_GRID_BYTES >> 20;
        ensure!(self.bytes <= MAX_GRID_BYTES, "its cells take more than {limit} MiB; split it");
        Ok(())
    }
}

/// Makes one line of a cell, without what cannot be seen or only guards it from a spreadsheet.
fn tidy(raw: &str) -> String {
    let is_invisible = |c| matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}');
    let mut text = raw.trim_matches(|c: char| c.is_whitespace() || is_invisible(c));
    for (open, close) in [("=\"", "\""), ("\"", "\"")] {
        let inner = text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        text = inner.filter(|inner| !inner.contains('"')).unwrap_or(text);
    }
    let is_guarded = |rest: &&str| {
        rest.starts_with(['=', '+', '-', '@']) || rest.bytes().all(|byte| byte.is_ascii_digit())
    };
    let text = text.strip_prefix('\'').filter(is_guarded).unwrap_or(text);
    if !text.contains(char::is_whitespace) {
        return text.to_owned();
    }
    Vec::from_iter(text.split_whitespace()).join(" ")
}
