//! How values sort.

use std::cmp::Ordering;

use gpuinv_model::{Column, SortOrder, Value, ValueType, text::natural_order};

/// Compares two values of one column. Unknown sorts last.
pub(super) fn order(column: &Column, a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Unknown, _) | (_, Value::Unknown) => b.is_known().cmp(&a.is_known()),
        (Value::Flag(a), Value::Flag(b)) => a.cmp(b),
        (Value::Time(a), Value::Time(b)) | (Value::Integer(a), Value::Integer(b)) => a.cmp(b),
        (Value::Text(a), Value::Text(b)) => match column.sort_order {
            SortOrder::Ranked(texts) => {
                let rank = |text: &str| texts.iter().position(|ranked| *ranked == text);
                rank(a).cmp(&rank(b))
            }
            SortOrder::Hexadecimal => hexadecimal_parts(a).cmp(hexadecimal_parts(b)),
            SortOrder::Natural if column.value_type == ValueType::Address => {
                (a.len(), a).cmp(&(b.len(), b))
            }
            SortOrder::Natural => natural_order(a, b),
        },
        _ => match a.as_number().zip(b.as_number()) {
            Some((a, b)) => a.total_cmp(&b),
            None => natural_order(&a.to_string(), &b.to_string()),
        },
    }
}

/// A sort key for a hexadecimal version. Comparing keys gives a total order, without which sorting
/// may panic.
fn hexadecimal_parts(version: &str) -> impl Iterator<Item = (usize, String)> {
    let parts = version.split(['.', '-']).map(|part| part.trim_start_matches('0'));
    parts.map(|part| (part.len(), part.to_ascii_lowercase()))
}
