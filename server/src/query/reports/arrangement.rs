//! A report's `columns`, `sort` and `limit`.

use std::collections::HashSet;

use gpuinv_model::{Column, Table, Value, text::truncate};
use gpuinv_proto::v1::MakeReportRequest;

use crate::query::table::{check_field_count, compare, sort_key};

/// Sorting holds the rows of all days at once.
const MAX_SORTED_ROWS: usize = 200_000;

/// Takes a report's tables, each with a tag such as its period, and gives the rows that were asked for.
pub(crate) struct Arrangement<T> {
    names: Vec<String>,
    sort: Vec<String>,
    /// How many more rows may be given.
    room: usize,
    /// Those that are not given yet, each with the values to sort it by.
    rows: Vec<(Vec<Value>, T, Vec<Value>)>,
}

impl<T: Clone> Arrangement<T> {
    pub(crate) fn new(request: &MakeReportRequest) -> Result<Self, String> {
        check_field_count(request.columns.len() + request.sort.len())?;
        Ok(Self {
            names: request.columns.clone(),
            sort: request.sort.clone(),
            room: request.limit.map_or(usize::MAX, |limit| limit as usize),
            rows: Vec::new(),
        })
    }

    /// Whether a later table can put rows before those of an earlier one.
    pub(crate) fn sorts(&self) -> bool {
        !self.sort.is_empty()
    }

    /// Returns the chosen columns. Without any names, those are the first `default_count`.
    pub(crate) fn add(
        &mut self,
        Table { columns, rows }: Table,
        default_count: usize,
        tag: T,
    ) -> Result<Vec<Column>, String> {
        let sort = Vec::from_iter(self.sort.iter().map(|key| sort_key(key)));
        let keys = positions(&columns, sort.iter().map(|(name, _)| *name))?;
        let mut shown = match &self.names[..] {
            [] => (0..default_count).collect(),
            names => positions(&columns, names.iter().map(String::as_str))?,
        };
        let mut seen = HashSet::new();
        shown.retain(|&at| seen.insert(at));
        self.rows.extend(rows.iter().map(|row| (pick(row, &keys), tag.clone(), pick(row, &shown))));
        let key_columns = pick(&columns, &keys);
        self.rows.sort_by(|a, b| compare(&key_columns, &sort, &a.0, &b.0));
        self.rows.truncate(self.room);
        if self.sorts() && self.rows.len() > MAX_SORTED_ROWS {
            return Err(format!("a report sorts at most {MAX_SORTED_ROWS} rows; give a limit"));
        }
        Ok(pick(&columns, &shown))
    }

    pub(crate) fn take_rows(&mut self) -> Vec<(T, Vec<Value>)> {
        self.room -= self.rows.len();
        self.rows.drain(..).map(|(_, tag, row)| (tag, row)).collect()
    }
}

fn pick<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| items[at].clone()).collect()
}

fn positions<'a>(
    columns: &[Column],
    names: impl Iterator<Item = &'a str>,
) -> Result<Vec<usize>, String> {
    let known = Vec::from_iter(columns.iter().map(|column| column.name.as_str()));
    let position = |name: &str| {
        let name = truncate(name.trim(), 200);
        known.iter().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!("this report has no column '{name}'; it has {}", known.join(", "))
        })
    };
    names.map(position).collect()
}
