//! A site's list of what it owns: importing it as labels, and auditing it. Nothing here does I/O.

pub(crate) mod audit;
pub(crate) mod import;
mod labelling;
pub(crate) mod list;
mod matching;
#[cfg(test)]
mod tests;
pub(crate) mod waiting;

use gpuinv_model::text::truncate;
use gpuinv_proto::v1::AssetRow;
pub(crate) use labelling::forget_place;

use crate::error::RequestError;

/// Refuses a list because of one row. `why` goes on from the row's key.
fn refuse_row(row: &AssetRow, why: &str) -> RequestError {
    let key = truncate(&row.key, 100).escape_debug();
    RequestError::Invalid(format!("row {}: '{key}' {why}", row.number))
}
