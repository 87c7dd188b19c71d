//! Values as JSON: unknown is `null`, numbers are numbers, times are RFC 3339.

use gpuinv_model::{Column, Value, time};
use serde::{Serialize, Serializer};
use serde_json::ser::{Formatter, PrettyFormatter};

use crate::escape::is_dangerous;

struct Json<'a>(&'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Unknown => out.serialize_none(),
            Value::Flag(flag) => flag.serialize(out),
            Value::Integer(integer) | Value::Bytes(integer) => integer.serialize(out),
            Value::Number(number) => number.serialize(out),
            Value::Text(text) => text.serialize(out),
            Value::Time(time_ms) => time::rfc3339(*time_ms).serialize(out),
            Value::List(items) => out.collect_seq(items.iter().map(Json)),
            Value::Record(entries) => {
                out.collect_map(entries.iter().map(|(name, value)| (name, Json(value))))
            }
        }
    }
}

/// A table's row, as an object with the names of its columns.
struct Row<'a>(&'a [Column], &'a [Value]);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|column| &column.name).zip(self.1.iter().map(Json)))
    }
}

/// Appends a row on one line, or indented as an item of a list. [`for_terminals`] must follow.
pub(crate) fn append_row(
    out: &mut Vec<u8>,
    columns: &[Column],
    values: &[Value],
    indented: bool,
) -> anyhow::Result<()> {
    if !indented {
        return Ok(serde_json::to_writer(out, &Row(columns, values))?);
    }
    let mut formatter = PrettyFormatter::new();
    formatter.begin_array(&mut std::io::sink())?;
    Ok(Row(columns, values)
        .serialize(&mut serde_json::Serializer::with_formatter(out, formatter))?)
}

pub fn pretty(value: &Value) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&Json(value)).map(finish)
}

pub fn line(value: &Value) -> serde_json::Result<String> {
    serde_json::to_string(&Json(value)).map(finish)
}

/// An error, as the command line and the HTTP API both give it.
pub fn error(message: &str) -> String {
    finish(serde_json::json!({ "error": message }).to_string())
}

fn finish(json: String) -> String {
    for_terminals(json) + "\n"
}

/// JSON itself escapes only the ASCII controls, but terminals obey some others too.
pub(crate) fn for_terminals(json: String) -> String {
    let unescaped = |c: char| c > '~' && is_dangerous(c);
    // The first two tests look at many bytes at once.
    if json.is_ascii() && !json.contains('\x7f') || !json.contains(unescaped) {
        return json;
    }
    let spelt = |c: char| if unescaped(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    json.chars().map(spelt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_order_types_and_text() {
        let record = Value::record([
            ("z", Value::Unknown),
            ("a", 0u32.into()),
            ("at", Value::Time(0)),
            ("name", "\u{9b}é".into()),
        ]);
        let expected = r#"{"z":null,"a":0,"at":"1970-01-01T00:00:00.000Z","name":"\u009bé"}"#;
        assert_eq!(line(&record).unwrap().trim_end(), expected);
    }
}
