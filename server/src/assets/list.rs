//! Puts a list together from its parts, and checks what needs no ledger.

use gpuinv_model::{
    assets::MAX_ROWS,
    limits::{LABELS_PER_NODE, check_label},
};
use gpuinv_proto::v1::{AssetList, AssetRow};

use super::refuse_row;
use crate::error::RequestError;

/// The most memory that a list's labels may take.
const MAX_LIST_BYTES: usize = 128 << 20;
const MAX_KEY_BYTES: usize = 256;

pub(crate) struct ListBuilder {
    list: AssetList,
    bytes: usize,
}

impl ListBuilder {
    pub(crate) fn new(mut first: AssetList) -> Result<Self, RequestError> {
        if first.row_count as usize > MAX_ROWS || first.columns.len() > LABELS_PER_NODE {
            return Err(RequestError::Invalid(format!(
                "a list has at most {MAX_ROWS} rows, and {LABELS_PER_NODE} columns beside its key"
            )));
        }
        for (at, column) in first.columns.iter().enumerate() {
            check_label(column, "").map_err(RequestError::Invalid)?;
            if first.columns[..at].iter().any(|other| other.eq_ignore_ascii_case(column)) {
                return Err(RequestError::Invalid(format!("two columns are called '{column}'")));
            }
        }
        let rows = std::mem::take(&mut first.rows);
        let mut builder = Self { list: first, bytes: 0 };
        builder.add(rows)?;
        Ok(builder)
    }

    pub(crate) fn add(&mut self, rows: Vec<AssetRow>) -> Result<(), RequestError> {
        if self.list.rows.len() + rows.len() > self.list.row_count as usize {
            return Err(self.miscounted());
        }
        for row in rows {
            check_row(&self.list.columns, &row)?;
            let cells = self.list.columns.iter().zip(&row.values);
            let sizes =
                cells.map(|(column, value)| size_of::<String>() + column.len() + value.len());
            self.bytes += row.key.len() + sizes.sum::<usize>();
            if self.bytes > MAX_LIST_BYTES {
                return Err(RequestError::Invalid(format!(
                    "the list makes more than {} MiB of labels; split it",
                    MAX_LIST_BYTES >> 20
                )));
            }
            self.list.rows.push(row);
        }
        Ok(())
    }

    /// A call that is cancelled can look like one that has ended, so the rows are counted.
    pub(crate) fn finish(self) -> Result<AssetList, RequestError> {
        if self.list.rows.len() != self.list.row_count as usize {
            return Err(self.miscounted());
        }
        Ok(self.list)
    }

    fn miscounted(&self) -> RequestError {
        let count = self.list.row_count;
        RequestError::Invalid(format!("the list does not have the {count} rows of its row_count"))
    }
}

fn check_row(columns: &[String], row: &AssetRow) -> Result<(), RequestError> {
    if row.key.is_empty() || row.key.len() > MAX_KEY_BYTES || row.key.contains(char::is_control) {
        return Err(refuse_row(row, "is no serial, UUID or node's name"));
    }
    if row.values.len() != columns.len() {
        return Err(refuse_row(row, "does not have one value for each column"));
    }
    for (column, value) in columns.iter().zip(&row.values) {
        check_label(column, value)
            .map_err(|why| refuse_row(row, &format!("cannot have its '{column}', since {why}")))?;
    }
    Ok(())
}
