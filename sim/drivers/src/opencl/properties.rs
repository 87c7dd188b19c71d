//! The bytes with which a platform or device answers a query.
//!
//! The usual properties have a key in [`PROPERTIES`]. Any query can also go by its number, as
//! `"0x102b"`, with a text or a list of bytes, which need not have the right size.

use serde_json::Value;

use crate::scenario;

enum Form {
    Text,
    Bytes,
    /// One number, or a list of them.
    U32,
    U64,
}

const PROPERTIES: &[(u32, &str, Form)] = &[
    (0x0900, "profile", Form::Text),
    (0x0901, "version", Form::Text),
    (0x0902, "name", Form::Text),
    (0x0903, "vendor", Form::Text),
    (0x0904, "extensions", Form::Text),
    (0x1000, "type", Form::U64),
    (0x1001, "vendor_id", Form::U32),
    (0x1002, "compute_units", Form::U32),
    (0x1004, "work_group_size", Form::U64),
    (0x101f, "memory", Form::U64),
    (0x1023, "local_memory", Form::U64),
    (0x102b, "name", Form::Text),
    (0x102c, "vendor", Form::Text),
    (0x102d, "driver_version", Form::Text),
    (0x102f, "version", Form::Text),
    (0x1030, "extensions", Form::Text),
    (0x1035, "shares_host_memory", Form::U32),
    (0x106a, "uuid", Form::Bytes),
    (0x4000, "compute_capability_major", Form::U32),
    (0x4001, "compute_capability_minor", Form::U32),
    (0x4002, "registers", Form::U32),
    (0x4003, "warp_size", Form::U32),
    (0x4008, "nvidia_bus", Form::U32),
    (0x4009, "nvidia_slot", Form::U32),
    (0x400a, "nvidia_domain", Form::U32),
    (0x4037, "amd_topology", Form::Bytes),
    (0x4038, "board_name", Form::Text),
    (0x4043, "wavefront_width", Form::U32),
    (0x410f, "khr_address", Form::U32),
];

pub(super) fn answer(object: &Value, query: u32) -> Option<Vec<u8>> {
    match &object[format!("{query:#06x}")] {
        Value::Null => {
            let (_, key, form) = PROPERTIES.iter().find(|(id, ..)| *id == query)?;
            encode(&object[key], form)
        }
        text @ Value::String(_) => encode(text, &Form::Text),
        bytes => encode(bytes, &Form::Bytes),
    }
}

fn encode(value: &Value, form: &Form) -> Option<Vec<u8>> {
    match (form, value) {
        (Form::Text, _) => Some([scenario::bytes(value)?, vec![0]].concat()),
        (Form::Bytes, _) => scenario::bytes(value),
        (Form::U32 | Form::U64, Value::Array(numbers)) => {
            let each: Option<Vec<_>> = numbers.iter().map(|number| encode(number, form)).collect();
            Some(each?.concat())
        }
        (Form::U32, _) => Some((value.as_u64()? as u32).to_ne_bytes().into()),
        (Form::U64, _) => Some(value.as_u64()?.to_ne_bytes().into()),
    }
}
