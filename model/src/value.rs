//! Typed values and tables of them, and their form on the wire.

use std::fmt;

use gpuinv_proto::v1;
pub use gpuinv_proto::v1::ValueType;

use crate::{RowWriter, time, wire::read_row};

/// The value of one field.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Unknown,
    Flag(bool),
    Integer(i64),
    /// A size in a record, which has no column to give its type. In a table, and on the wire, a
    /// size is an `Integer`.
    Bytes(i64),
    Number(f64),
    Text(String),
    /// Milliseconds since the Unix epoch.
    Time(i64),
    List(Vec<Value>),
    Record(Vec<(String, Value)>),
}

impl Value {
    pub fn record<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::Record(entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// A record with one more entry.
    pub fn with(mut self, name: &str, value: Value) -> Self {
        if let Self::Record(entries) = &mut self {
            entries.push((name.to_owned(), value));
        }
        self
    }

    pub fn time(time_ms: Option<i64>) -> Self {
        time_ms.map_or(Self::Unknown, Self::Time)
    }

    /// A size for a record. It is unknown if it is `None`, or too large for an `i64`.
    pub fn bytes(count: Option<u64>) -> Self {
        count.and_then(|count| count.try_into().ok()).map_or(Self::Unknown, Self::Bytes)
    }

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown)
    }

    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) | Self::Bytes(integer) => Some(integer as f64),
            Self::Number(number) => Some(number),
            _ => None,
        }
    }
}

/// Prints the exact value without a unit, as in a CSV cell or an event. Unknown prints nothing.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => Ok(()),
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(integer) | Self::Bytes(integer) => integer.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Time(time_ms) => time::rfc3339(*time_ms).fmt(f),
            Self::List(items) => {
                let from_records = matches!(items.first(), Some(Self::Record(_)));
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                items.join(if from_records { "; " } else { "," }).fmt(f)
            }
            Self::Record(entries) => {
                let known = entries.iter().filter(|(_, value)| value.is_known());
                let entries: Vec<_> =
                    known.map(|(name, value)| format!("{name}={value}")).collect();
                entries.join(" ").fmt(f)
            }
        }
    }
}

macro_rules! value_from {
    ($($source:ty => |$it:ident| $value:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($it: $source) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    bool => |flag| Self::Flag(flag);
    u32 => |integer| Self::Integer(integer.into());
    i64 => |integer| Self::Integer(integer);
    u64 => |integer| integer.try_into().map_or(Self::Unknown, Self::Integer);
    usize => |integer| (integer as u64).into();
    f64 => |number| if number.is_finite() { Self::Number(number) } else { Self::Unknown };
    String => |text| Self::Text(text);
    &String => |text| Self::Text(text.clone());
    &str => |text| Self::Text(text.to_owned());
    &Option<String> => |text| text.as_ref().into();
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// How the texts in a column sort. Only the server sorts, so this is not sent over the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SortOrder {
    /// Runs of digits compare as decimal numbers.
    #[default]
    Natural,
    /// The parts between dots and dashes compare as hexadecimal numbers.
    Hexadecimal,
    /// The texts sort as they stand in this list.
    Ranked(&'static [&'static str]),
}

/// The name, type and unit of a table's column.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub value_type: ValueType,
    pub unit: String,
    pub sort_order: SortOrder,
}

impl Column {
    pub fn new(name: &str, value_type: ValueType) -> Self {
        Self {
            name: name.to_owned(),
            value_type,
            unit: String::new(),
            sort_order: SortOrder::Natural,
        }
    }

    pub fn in_unit(self, unit: &str) -> Self {
        Self { unit: unit.to_owned(), ..self }
    }
}

/// Rows with one value for each column.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Value>>,
}

impl Table {
    /// A table of records that all have the same names. A column has the type `Bytes` if any of its
    /// values has.
    pub fn from_records(records: impl IntoIterator<Item = Value>) -> Self {
        let mut table = Self::default();
        for record in records {
            let Value::Record(entries) = record else { continue };
            if table.columns.is_empty() {
                let names = entries.iter().map(|(name, _)| name);
                table.columns =
                    names.map(|name| Column::new(name, ValueType::Unspecified)).collect();
            }
            let mut row: Vec<_> = entries.into_iter().map(|(_, value)| value).collect();
            for (column, value) in table.columns.iter_mut().zip(&mut row) {
                if let Value::Bytes(count) = *value {
                    column.value_type = ValueType::Bytes;
                    *value = Value::Integer(count);
                }
            }
            table.rows.push(row);
        }
        table
    }

    /// The rows as records that are named by the columns.
    pub fn into_records(self) -> impl Iterator<Item = Value> {
        let names: Vec<_> = self.columns.into_iter().map(|column| column.name).collect();
        self.rows
            .into_iter()
            .map(move |row| Value::Record(names.iter().cloned().zip(row).collect()))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Keeps the columns for which `keep` returns true. It is given a column and its values.
    pub fn retain_columns(&mut self, keep: impl Fn(&Column, Vec<&Value>) -> bool) {
        let values = |at: usize| self.rows.iter().filter_map(|row| row.get(at)).collect();
        let kept: Vec<_> =
            self.columns.iter().enumerate().map(|(at, column)| keep(column, values(at))).collect();
        fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            items.retain(|_| kept.next() == Some(&true));
        }
        retain(&mut self.columns, &kept);
        self.rows.iter_mut().for_each(|row| retain(row, &kept));
    }

    /// Takes the rows so far, and keeps the columns for those to come.
    pub fn take_rows(&mut self) -> Self {
        Self { columns: self.columns.clone(), rows: std::mem::take(&mut self.rows) }
    }

    /// Appends a part that came over the wire.
    pub fn append(&mut self, part: v1::TablePart) {
        self.columns.extend(part.columns.into_iter().map(|column| Column {
            value_type: column.r#type(),
            name: column.name,
            unit: column.unit,
            sort_order: SortOrder::Natural,
        }));
        self.rows.extend(part.rows.iter().map(|row| read_row(row, self.columns.len())));
    }
}

impl From<Table> for v1::TablePart {
    fn from(table: Table) -> Self {
        let column = |column: Column| v1::Column {
            name: column.name,
            r#type: column.value_type.into(),
            unit: column.unit,
        };
        let mut writer = RowWriter::default();
        Self {
            columns: table.columns.into_iter().map(column).collect(),
            rows: table.rows.iter().map(|row| writer.write(row)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_of_records_holds_bytes_by_its_values_and_not_by_its_name() {
        let record = |size| Value::record([("size", Value::bytes(size)), ("memory", 1u32.into())]);
        let table = Table::from_records([record(None), record(Some(4096))]);
        let types = Vec::from_iter(table.columns.iter().map(|column| column.value_type));
        assert_eq!(types, [ValueType::Bytes, ValueType::Unspecified]);
        assert_eq!(table.rows[1], [Value::Integer(4096), Value::Integer(1)]);
    }

    #[test]
    fn every_kind_of_value_crosses_the_wire() {
        let view = Value::record([("platform", "CUDA".into()), ("index", 0u32.into())]);
        let row = vec![
            Value::Unknown,
            false.into(),
            0i64.into(),
            1.5.into(),
            "".into(),
            Value::Time(7),
            Value::List(vec![view]),
        ];
        let columns = vec![Column::new("power", ValueType::Number).in_unit("W"); row.len()];
        let sent = Table { columns, rows: vec![row] };
        let mut received = Table::default();
        received.append(sent.clone().into());
        assert_eq!(received, sent);
    }
}
