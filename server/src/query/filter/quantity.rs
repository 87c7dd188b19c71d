//! Numbers with units, as people type them.

use std::ops::RangeInclusive;

use gpuinv_model::{Column, ValueType, time};

/// For each unit that a field can have: the units that may be typed, each with its conversion factor.
const UNITS: &[(&str, &[(&str, f64)])] = &[
    ("%", &[("%", 1.0)]),
    ("°C", &[("c", 1.0), ("°c", 1.0), ("°", 1.0)]),
    ("W", &[("w", 1.0), ("kw", 1e3)]),
    ("J", &[("j", 1.0), ("kj", 1e3), ("wh", 3.6e3), ("kwh", 3.6e6)]),
    ("MHz", &[("mhz", 1.0), ("ghz", 1e3)]),
    ("rpm", &[("rpm", 1.0)]),
    ("Gb/s", &[("g", 1.0), ("gb/s", 1.0), ("gbps", 1.0), ("gbit/s", 1.0)]),
    ("MiB/s", &[("mib/s", 1.0), ("gib/s", 1024.0)]),
];
/// A smaller size without a unit was probably meant in MiB or GiB.
const MIN_BARE_SIZE: f64 = 1e6;

pub(super) fn may_have_unit(column: &Column) -> bool {
    matches!(column.value_type, ValueType::Bytes | ValueType::Time) || !column.unit.is_empty()
}

/// The number, and the unit in lower case.
fn split(text: &str) -> Option<(&str, f64, String)> {
    let text = text.trim();
    // No unit begins with an e, so that is an exponent's, as in 1e-9.
    let is_unit = |c: char| !c.is_ascii_digit() && !".-+eE".contains(c);
    let (digits, unit) = text.split_at(text.find(is_unit).unwrap_or(text.len()));
    Some((
        digits,
        digits.parse().ok().filter(|number: &f64| number.is_finite())?,
        unit.trim().to_lowercase(),
    ))
}

/// Reads a number, and converts it to the column's unit.
pub(super) fn number(column: &Column, text: &str) -> Result<f64, String> {
    let name = &column.name;
    if column.value_type == ValueType::Bytes {
        let (_, number, unit) =
            split(text).ok_or_else(|| format!("'{name}' is a size, such as 80GiB"))?;
        return Ok(number * bytes_in(&unit, number)?[0]);
    }
    if column.unit == "s" && split(text).is_some_and(|(_, _, unit)| !unit.is_empty()) {
        let length_ms = time::parse_age(text.trim_start_matches('-'))
            .map_err(|why| format!("'{name}' is a length of time; {why}"))?;
        return Ok(length_ms as f64 / if text.starts_with('-') { -1000.0 } else { 1000.0 });
    }
    let units =
        UNITS.iter().find(|(unit, _)| *unit == column.unit).map_or(&[][..], |(_, units)| units);
    let read = split(text).and_then(|(_, number, unit)| match unit.as_str() {
        "" => Some(number),
        _ => units.iter().find(|(name, _)| *name == unit).map(|(_, scale)| number * scale),
    });
    read.ok_or_else(|| match column.unit.as_str() {
        "" => format!("'{name}' is a number"),
        "s" => format!("'{name}' is a length of time, such as 90s or 30m"),
        unit => format!("'{name}' is a number of {unit}"),
    })
}

/// The values that count as equal to what was typed.
///
/// A card of "80GB" has 79.6 GiB, so a size is equal if it rounds to the one typed, in either meaning of GB.
pub(super) fn equal_values(
    column: &Column,
    text: &str,
) -> Result<Vec<RangeInclusive<f64>>, String> {
    if let Some((low, high)) =
        text.split_once('-').filter(|(low, _)| !low.is_empty() && !low.ends_with(['e', 'E']))
    {
        let (low, high) = (number(column, low)?, number(column, high)?);
        return if low <= high {
            Ok(vec![low..=high])
        } else {
            Err("this range runs backwards".to_owned())
        };
    }
    let exact = number(column, text)?;
    let Some((digits, typed, unit)) =
        split(text).filter(|_| column.value_type == ValueType::Bytes && exact != 0.0)
    else {
        return Ok(vec![exact..=exact]);
    };
    let half = 0.5
        / 10f64
            .powi(digits.split_once('.').map_or(0, |(_, decimals)| decimals.len().min(20) as i32));
    Ok(bytes_in(&unit, typed)?.map(|scale| (typed - half) * scale..=(typed + half) * scale).into())
}

/// The bytes in a unit: its proper meaning, and the other one that people may intend. `G` is binary, as in Slurm.
fn bytes_in(unit: &str, number: f64) -> Result<[f64; 2], String> {
    let mut letters = unit.chars();
    let power = letters.next().and_then(|prefix| "kmgt".find(prefix)).map(|at| at as i32 + 1);
    match (power, letters.as_str()) {
        _ if unit.is_empty() && number != 0.0 && number < MIN_BARE_SIZE => {
            Err(format!("give this size a unit, such as {number}GiB, {number}MiB or {number}B"))
        }
        _ if matches!(unit, "" | "b" | "bytes") => Ok([1.0; 2]),
        (Some(power), "" | "i" | "ib") => Ok([1024f64.powi(power); 2]),
        (Some(power), "b") => Ok([1000f64.powi(power), 1024f64.powi(power)]),
        _ => Err(format!("'{unit}' is no unit of size; use B, MiB, GiB, MB or GB")),
    }
}

/// "Less than 10m" could mean before or since then, so an age needs its "ago".
pub(super) fn moment(text: &str) -> Result<i64, String> {
    match time::parse_duration(text) {
        Ok(_) => Err(format!("write '{text} ago'; < then means before that, and > since")),
        Err(_) => time::parse_time(text),
    }
}
