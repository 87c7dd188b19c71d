//! Finds the header row, its key column, and the label that each other column makes.

use std::cmp::Reverse;

use anyhow::{Context, bail, ensure};
use gpuinv_model::{
    assets::{Place, bare_name, place},
    text::truncate,
};

use super::grid::Row;

/// The header is among this many rows that are not empty.
pub(super) const MAX_TITLE_ROWS: usize = 30;

/// What a key column holds. Of several, the first kind here is the key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KeyKind {
    GpuSerial,
    Serial,
    Uuid,
    Node,
    Chassis,
}

fn key_kind(cell: &str) -> Option<KeyKind> {
    let name = bare_name(cell);
    let of_gpu = name.strip_prefix("gpu").or_else(|| name.strip_prefix("card"));
    match (of_gpu.unwrap_or(&name), place(cell)) {
        ("serial" | "serialnumber" | "serialno" | "serialnr" | "sn", _) => {
            Some(if of_gpu.is_some() { KeyKind::GpuSerial } else { KeyKind::Serial })
        }
        ("uuid", _) => Some(KeyKind::Uuid),
        ("name", _) if of_gpu.is_none() => Some(KeyKind::Node),
        (_, Some(Place::Node)) => Some(KeyKind::Node),
        (_, Some(Place::Chassis)) => Some(KeyKind::Chassis),
        _ => None,
    }
}

fn key_column(row: &Row, key: Option<&str>) -> Option<usize> {
    let cells = || row.cells.iter().enumerate();
    let Some(key) = key else {
        // `name` alone may be anything's name, so any other key goes before it.
        let rank = |cell: &str| Some((bare_name(cell) == "name", key_kind(cell)?));
        return cells().filter_map(|(at, cell)| Some((rank(cell)?, at))).min().map(|(_, at)| at);
    };
    let alike = |cell: &str| !bare_name(key).is_empty() && bare_name(cell) == bare_name(key);
    let exact = cells().find(|(_, cell)| !cell.is_empty() && *cell == key);
    exact.or_else(|| cells().find(|(_, cell)| alike(cell))).map(|(at, _)| at)
}

/// The header's position in `rows`. A title or a row of data can have a key's name too. A title is
/// narrower, and among data it is a word such as `Server`.
pub(super) fn find(rows: &[Row], key: Option<&str>) -> Option<usize> {
    let rank = |row: &Row| {
        let cell = &row.cells[key_column(row, key)?];
        let names_cards = key_kind(cell).is_some_and(|kind| kind < KeyKind::Node);
        Some((row.filled().count() > 1, !cell.ends_with(':'), names_cards, row.cells.len()))
    };
    let top = rows.iter().take(MAX_TITLE_ROWS).enumerate();
    top.filter_map(|(at, row)| Some((Reverse(rank(row)?), at))).min().map(|(_, at)| at)
}

/// An earlier row that could as well be the header, if the chosen one is data with a remark at its end.
fn rival<'a>(above: &'a [Row], header: &Row, key: usize) -> Option<&'a Row> {
    let is_rival = |row: &&Row| {
        row.filled().count() > 1 && key_column(row, None).is_some_and(|own| own != key)
    };
    above.iter().find(is_rival).filter(|_| key_kind(&header.cells[key]) >= Some(KeyKind::Node))
}

pub(super) struct Header {
    /// Its position among the rows.
    pub at: usize,
    pub cells: Vec<String>,
    pub key: usize,
    /// The column of UUIDs, for cards that have no serial.
    pub spare_key: Option<usize>,
    pub lists_nodes: bool,
    /// Each other column, with its label's key.
    pub labels: Vec<(usize, String)>,
}

impl Header {
    pub(super) fn first_column(&self) -> usize {
        self.cells.iter().position(|cell| !cell.is_empty()).unwrap_or(0)
    }

    pub(super) fn read(rows: &[Row], wanted: Option<&str>) -> anyhow::Result<Self> {
        let found = find(rows, wanted).and_then(|at| Some((at, key_column(&rows[at], wanted)?)));
        let (at, key) = found.with_context(|| no_header(rows, wanted))?;
        let Row { number, cells } = &rows[at];
        if let Some(rival) = rival(&rows[..at], &rows[at], key).filter(|_| wanted.is_none()) {
            bail!(
                "row {} and row {number} could both be the header; name its key column with --key",
                rival.number
            );
        }
        let mut labels: Vec<(usize, String)> = Vec::new();
        for (column, cell) in cells.iter().enumerate() {
            // `#` heads the numbers of the rows.
            if column == key || cell.is_empty() || cell == "#" {
                continue;
            }
            let label = label_key(cell);
            ensure!(
                !label.is_empty(),
                "row {number}: the header '{cell}' makes no label; give it letters from a to z"
            );
            if label == label_key(&cells[key]) || labels.iter().any(|(_, other)| *other == label) {
                bail!("row {number}: two columns would make the label '{label}'; rename one");
            }
            labels.push((column, label));
        }
        let uuids = cells.iter().position(|cell| key_kind(cell) == Some(KeyKind::Uuid));
        Ok(Self {
            at,
            cells: cells.clone(),
            key,
            spare_key: uuids.filter(|_| wanted.is_none()),
            lists_nodes: key_kind(&cells[key]) >= Some(KeyKind::Node),
            labels,
        })
    }
}

fn no_header(rows: &[Row], wanted: Option<&str>) -> String {
    let top = rows.iter().take(MAX_TITLE_ROWS);
    let Some(widest) = top.min_by_key(|row| Reverse(row.filled().count())) else {
        return "it is empty".to_owned();
    };
    let cells = Vec::from_iter(widest.filled().map(String::as_str)).join(", ");
    let seen = format!("row {} has {}", widest.number, truncate(&cells, 200));
    match wanted {
        Some(key) => format!("no column is called '{key}'; {seen}"),
        None => format!("no column is called serial, uuid or node, so name one with --key; {seen}"),
    }
}

/// The header in lower case, with one `_` for spaces and for whatever else a label's key cannot have.
fn label_key(header: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '/');
    let words = header.split(|c| !is_allowed(c)).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_ascii_lowercase()
}
