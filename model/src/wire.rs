//! A table's rows as the encoded message `Values` of `table.proto`.
//!
//! A list of a large fleet has millions of values. Making the generated messages of them, and
//! measuring those again at each level, would take more time than all else.

use prost::{
    bytes::{BufMut, Bytes, BytesMut},
    encoding::{
        DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint,
        encoded_len_varint, skip_field,
    },
};

use crate::{
    Value,
    varint::{read_number, zigzag},
};

const VALUES: u32 = 1;
const RECORD_NAMES: u32 = 1;
const RECORD_VALUES: u32 = 2;
const FLAG: u32 = 1;
const INTEGER: u32 = 2;
const REAL: u32 = 3;
const TEXT: u32 = 4;
const TIME: u32 = 5;
const LIST: u32 = 6;
const RECORD: u32 = 7;

const MAX_DEPTH: u32 = 32;
/// Rows share allocations of this size.
const BUFFER_BYTES: usize = 8 << 10;

/// Encodes rows, one after another.
#[derive(Default)]
pub struct RowWriter {
    row: Vec<u8>,
    shared: BytesMut,
}

impl RowWriter {
    pub fn write(&mut self, row: &[Value]) -> Bytes {
        self.row.clear();
        row.iter().for_each(|value| write_value(VALUES, value, &mut self.row));
        if self.shared.capacity() < self.row.len() {
            self.shared = BytesMut::with_capacity(BUFFER_BYTES.max(self.row.len()));
        }
        self.shared.extend_from_slice(&self.row);
        self.shared.split().freeze()
    }
}

fn write_value(tag: u32, value: &Value, out: &mut Vec<u8>) {
    let number = |tag, number, out: &mut Vec<u8>| {
        encode_key(tag, WireType::Varint, out);
        encode_varint(number, out);
    };
    write_nested(tag, out, |out| match value {
        Value::Unknown => {}
        Value::Flag(flag) => number(FLAG, (*flag).into(), out),
        Value::Integer(it) | Value::Bytes(it) => number(INTEGER, zigzag(*it), out),
        Value::Time(time_ms) => number(TIME, *time_ms as u64, out),
        Value::Number(real) => {
            encode_key(REAL, WireType::SixtyFourBit, out);
            out.put_f64_le(*real);
        }
        Value::Text(text) => write_text(TEXT, text, out),
        Value::List(items) => write_nested(LIST, out, |out| {
            items.iter().for_each(|item| write_value(VALUES, item, out));
        }),
        Value::Record(entries) => write_nested(RECORD, out, |out| {
            entries.iter().for_each(|(name, _)| write_text(RECORD_NAMES, name, out));
            entries.iter().for_each(|(_, value)| write_value(RECORD_VALUES, value, out));
        }),
    });
}

fn write_text(tag: u32, text: &str, out: &mut Vec<u8>) {
    write_nested(tag, out, |out| out.extend_from_slice(text.as_bytes()));
}

/// The length comes first, and nearly always fits in the one byte that is left for it.
fn write_nested(tag: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([(tag << 3) as u8 | WireType::LengthDelimited as u8, 0]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u64;
    let size = encoded_len_varint(length);
    if size > 1 {
        out.splice(start..start, std::iter::repeat_n(0, size - 1));
    }
    encode_varint(length, &mut &mut out[start - 1..]);
}

/// What cannot be read is unknown, as is a kind of value that is newer than this program.
pub(crate) fn read_row(bytes: &[u8], columns: usize) -> Vec<Value> {
    let mut row = Vec::with_capacity(columns);
    row.extend(read_values(bytes, VALUES, 0));
    row.resize(row.len().max(columns), Value::Unknown);
    row
}

fn read_values(bytes: &[u8], tag: u32, depth: u32) -> impl Iterator<Item = Value> {
    nested(bytes, tag).map(move |value| read_value(value, depth).unwrap_or_default())
}

fn read_value(mut bytes: &[u8], depth: u32) -> Option<Value> {
    let bytes = &mut bytes;
    if bytes.is_empty() || depth > MAX_DEPTH {
        return None;
    }
    Some(match decode_key(bytes).ok()? {
        (FLAG, WireType::Varint) => Value::Flag(decode_varint(bytes).ok()? != 0),
        (INTEGER, WireType::Varint) => Value::Integer(read_number(bytes)?),
        (TIME, WireType::Varint) => Value::Time(decode_varint(bytes).ok()? as i64),
        (REAL, WireType::SixtyFourBit) => f64::from_le_bytes(*bytes.first_chunk()?).into(),
        (TEXT, WireType::LengthDelimited) => str::from_utf8(read_nested(bytes)?).ok()?.into(),
        (LIST, WireType::LengthDelimited) => {
            Value::List(read_values(read_nested(bytes)?, VALUES, depth + 1).collect())
        }
        (RECORD, WireType::LengthDelimited) => {
            let record = read_nested(bytes)?;
            let names = nested(record, RECORD_NAMES).map(|it| String::from_utf8_lossy(it).into());
            Value::Record(names.zip(read_values(record, RECORD_VALUES, depth + 1)).collect())
        }
        _ => return None,
    })
}

/// The content of each field of a message that has this tag.
fn nested(mut bytes: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !bytes.is_empty() {
            match decode_key(&mut bytes).ok()? {
                (tag, WireType::LengthDelimited) if tag == wanted => {
                    return read_nested(&mut bytes);
                }
                (tag, kind) => skip_field(kind, tag, &mut bytes, DecodeContext::default()).ok()?,
            }
        }
        None
    })
}

fn read_nested<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
    bytes.split_off(..length)
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::{self, value::Kind};
    use proptest::{collection::vec, prelude::*};
    use prost::Message;

    use super::*;

    fn value() -> impl Strategy<Value = Value> {
        let single = prop_oneof![
            Just(Value::Unknown),
            any::<bool>().prop_map(Value::Flag),
            any::<i64>().prop_map(Value::Integer),
            any::<i64>().prop_map(Value::Time),
            any::<f64>().prop_map(Value::from),
            ".{0,200}".prop_map(Value::Text),
        ];
        single.prop_recursive(3, 20, 5, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..5).prop_map(Value::List),
                vec((".{0,5}", inner), 0..5).prop_map(Value::Record),
            ]
        })
    }

    /// As any other client's generated code has it.
    fn generated<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<v1::Value> {
        let kind = |value: &Value| {
            Some(match value {
                Value::Unknown => return None,
                Value::Flag(flag) => Kind::Flag(*flag),
                Value::Integer(integer) | Value::Bytes(integer) => Kind::Integer(*integer),
                Value::Number(real) => Kind::Real(*real),
                Value::Text(text) => Kind::Text(text.clone()),
                Value::Time(time_ms) => Kind::TimeMs(*time_ms),
                Value::List(items) => Kind::List(v1::Values { values: generated(items) }),
                Value::Record(entries) => Kind::Record(v1::Record {
                    names: entries.iter().map(|(name, _)| name.clone()).collect(),
                    values: generated(Vec::from_iter(entries.iter().map(|(_, value)| value))),
                }),
            })
        };
        values.into_iter().map(|value| v1::Value { kind: kind(value) }).collect()
    }

    proptest! {
        #[test]
        fn a_row_is_what_the_generated_code_makes_of_it_and_comes_back(row in vec(value(), 0..5)) {
            let bytes = RowWriter::default().write(&row);
            prop_assert_eq!(&bytes, &v1::Values { values: generated(&row) }.encode_to_vec());
            prop_assert_eq!(read_row(&bytes, row.len()), row);
        }

        #[test]
        fn a_damaged_row_still_has_a_value_for_each_column(
            row in vec(value(), 1..5), at: prop::sample::Index, byte: u8,
        ) {
            let mut bytes = RowWriter::default().write(&row).to_vec();
            *at.get_mut(&mut bytes) = byte;
            prop_assert!(read_row(&bytes, row.len()).len() >= row.len());
        }
    }
}
