//! How values sort.

use std::cmp::Ordering;

use gpuinv_model::{Column, Value, ValueType, text::natural_order};

/// Best first, which is also how they sort.
pub(super) const HEALTHS: [&str; 3] = ["ok", "warning", "critical"];

/// Unknown is last.
pub(super) fn order(column: &Column, a: &Value, b: &Value) -> Ordering {
    let health = |name: &str| HEALTHS.iter().position(|health| *health == name);
    match (a, b) {
        (Value::Unknown, _) | (_, Value::Unknown) => b.is_known().cmp(&a.is_known()),
        (Value::Flag(a), Value::Flag(b)) => a.cmp(b),
        (Value::Time(a), Value::Time(b)) | (Value::Integer(a), Value::Integer(b)) => a.cmp(b),
        (Value::Text(a), Value::Text(b)) if column.name == "health" => health(a).cmp(&health(b)),
        (Value::Text(a), Value::Text(b)) => match column.value_type {
            ValueType::Address => (a.len(), a).cmp(&(b.len(), b)),
            ValueType::Version if column.name == "vbios" => {
                hexadecimal_parts(a).cmp(hexadecimal_parts(b))
            }
            _ => natural_order(a, b),
        },
        _ => match a.as_number().zip(b.as_number()) {
            Some((a, b)) => a.total_cmp(&b),
            None => natural_order(&a.to_string(), &b.to_string()),
        },
    }
}

/// A key, since sorting panics on comparisons that contradict each other.
fn hexadecimal_parts(version: &str) -> impl Iterator<Item = (usize, String)> {
    let parts = version.split(['.', '-']).map(|part| part.trim_start_matches('0'));
    parts.map(|part| (part.len(), part.to_ascii_lowercase()))
}
