//! One row for each combination of some fields' values.

use std::{cmp::Ordering, collections::HashMap, fmt::Write};

use gpuinv_model::{Column, Table, Value, ValueType};

use super::{field::keep_distinct, sort::order, source::Source};

/// The items by their keys, in the order of the keys.
pub(crate) fn groups<T>(
    columns: &[Column],
    items: impl IntoIterator<Item = (Vec<Value>, T)>,
) -> Vec<(Vec<Value>, Vec<T>)> {
    let (mut positions, mut name, mut at) = (HashMap::new(), String::new(), 0);
    let mut groups = Vec::<(Vec<Value>, Vec<T>)>::new();
    for (key, item) in items {
        // Consecutive items usually have the same key, so try the last group first.
        if let Some((_, members)) = groups.get_mut(at).filter(|(last, _)| *last == key) {
            members.push(item);
            continue;
        }
        name.clear();
        for (column, value) in columns.iter().zip(&key) {
            let known = u8::from(value.is_known());
            // Writing to a string cannot fail.
            let _ = match column.value_type {
                // Labels group without regard to letter case, as filters compare them.
                ValueType::Unspecified => {
                    write!(name, "{known}{}\0", value.to_string().to_lowercase())
                }
                _ => write!(name, "{known}{value}\0"),
            };
        }
        at = positions.get(&name).copied().unwrap_or_else(|| {
            positions.insert(name.clone(), groups.len());
            groups.push((key, Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(item);
    }
    groups.sort_by(|(a, _), (b, _)| {
        let mut orders = columns.iter().zip(a).zip(b).map(|((column, a), b)| order(column, a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    });
    groups
}

#[derive(Clone, Copy)]
enum Summary {
    /// The group key at this position.
    Key(usize),
    Count,
    /// A function of the field at this position among those that are not keys.
    Aggregate(Function, usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Sum,
    Mean,
    Min,
    Max,
}

/// The table, with its sort keys as further columns, and how many columns come before those.
pub(super) fn table(
    source: &Source,
    group_by: &[String],
    columns: &[String],
    sort: &[(&str, bool)],
) -> Result<(Table, usize), String> {
    let mut fields =
        group_by.iter().map(|name| source.field(name)).collect::<Result<Vec<_>, _>>()?;
    keep_distinct(&mut fields);
    let keys: Vec<_> = fields.iter().map(|field| field.column.clone()).collect();
    let mut summary = |typed: &str| {
        let typed = typed.trim();
        if ["count", "count()", "count(*)"].iter().any(|count| typed.eq_ignore_ascii_case(count)) {
            return Ok((Column::new("count", ValueType::Number), Summary::Count));
        }
        let Some((function_name, name)) =
            typed.strip_suffix(')').and_then(|call| call.split_once('('))
        else {
            let column = source.field(typed)?.column;
            let ungrouped = || {
                format!(
                    "'{0}' differs within a group; group by it too, or write max({0}), min, sum or avg",
                    column.name
                )
            };
            let at = keys.iter().position(|key| *key == column).ok_or_else(ungrouped)?;
            return Ok((column, Summary::Key(at)));
        };
        let (function_name, field) = (function_name.to_ascii_lowercase(), source.field(name)?);
        let function = function(&function_name, &field.column)?;
        let value_type = if field.column.value_type == ValueType::Flag {
            ValueType::Number
        } else {
            field.column.value_type
        };
        let column = Column {
            name: format!("{function_name}({})", field.column.name),
            value_type,
            ..field.column.clone()
        };
        fields.push(field);
        Ok::<_, String>((column, Summary::Aggregate(function, fields.len() - keys.len() - 1)))
    };
    let mut summaries: Vec<_> = keys.iter().cloned().zip((0..).map(Summary::Key)).collect();
    for name in columns.iter().map(String::as_str).chain(columns.is_empty().then_some("count")) {
        let (column, summary) = summary(name)?;
        if summaries.iter().all(|(other, _)| other.name != column.name) {
            summaries.push((column, summary));
        }
    }
    let shown = summaries.len();
    for (name, _) in sort {
        summaries.push(summary(name)?);
    }
    let split = |mut row: Vec<Value>| {
        let others = row.split_off(keys.len());
        (row, others)
    };
    let row = |(key, members): (Vec<Value>, Vec<Vec<Value>>)| {
        let cell = |(_, summary): &(Column, Summary)| match *summary {
            Summary::Key(at) => key[at].clone(),
            Summary::Count => members.len().into(),
            Summary::Aggregate(function, at) => {
                apply(function, &fields[keys.len() + at].column, members.iter().map(|row| &row[at]))
            }
        };
        summaries.iter().map(cell).collect()
    };
    let rows = groups(&keys, source.read(fields.clone(), source.row_keys()).map(split))
        .into_iter()
        .map(row)
        .collect();
    Ok((Table { columns: summaries.into_iter().map(|(column, _)| column).collect(), rows }, shown))
}

fn function(name: &str, column: &Column) -> Result<Function, String> {
    let numeric =
        matches!(column.value_type, ValueType::Number | ValueType::Bytes | ValueType::Flag);
    match name {
        "min" => Ok(Function::Min),
        "max" => Ok(Function::Max),
        "sum" | "avg" | "mean" if !numeric => {
            Err(format!("'{}' is no number, so it has no {name}", column.name))
        }
        "sum" => Ok(Function::Sum),
        "avg" | "mean" => Ok(Function::Mean),
        _ => Err(format!("there is no function '{name}'; use sum, avg, min or max")),
    }
}

/// Unknown values are skipped. A flag counts as 1 or 0.
fn apply<'a>(
    function: Function,
    column: &Column,
    values: impl Iterator<Item = &'a Value>,
) -> Value {
    let known = values.filter(|value| value.is_known());
    match function {
        Function::Min => known.min_by(|a, b| order(column, a, b)).cloned().unwrap_or_default(),
        Function::Max => known.max_by(|a, b| order(column, a, b)).cloned().unwrap_or_default(),
        Function::Sum | Function::Mean => {
            let numbers: Vec<_> = known
                .map(|value| value.as_number().unwrap_or((*value == Value::Flag(true)).into()))
                .collect();
            match numbers.iter().sum::<f64>() {
                _ if numbers.is_empty() => Value::Unknown,
                sum if function == Function::Mean => (sum / numbers.len() as f64).into(),
                sum if sum.fract() == 0.0 => Value::Integer(sum as i64),
                sum => sum.into(),
            }
        }
    }
}
