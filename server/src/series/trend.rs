//! Predictive coding: a series is stored as a trend, and the small residues that the trend leaves.
//!
//! A series' head starts with its first value and the greatest common divisor of its steps. If the
//! divisor is not 0, a trend follows, and each later value has a residue in units of the divisor.

use prost::encoding::decode_varint;

use super::numbers::{read_number, unzigzag, write_number, write_unsigned, zigzag};

/// How a value is predicted from earlier ones.
#[derive(Clone, Copy)]
enum Trend {
    /// The previous value, as for a temperature.
    Last = 0,
    /// A fixed level, as for noise.
    Level = 1,
    /// The previous value plus the previous step, as for a time or a counter.
    Slope = 2,
}

/// Each part has its own statistics, and so is compressed on its own.
#[derive(Default)]
pub(super) struct Parts {
    pub heads: Vec<u8>,
    /// The lowest byte of each residue, zigzag encoded, and the rest of it.
    pub low: Vec<u8>,
    pub high: Vec<u8>,
}

impl Trend {
    const ALL: [Self; 3] = [Self::Last, Self::Level, Self::Slope];

    /// All numbers are relative to the first value, and in units of the divisor.
    #[inline]
    fn predict(self, level: i64, before: i64, last: i64) -> i64 {
        match self {
            Self::Last => last,
            Self::Level => level,
            Self::Slope => last.wrapping_add(last.wrapping_sub(before)),
        }
    }
}

/// What a trend leaves of each unit, zigzag encoded. Two zeros stand before the units.
#[inline]
fn residues(trend: Trend, level: i64, units: &[i64]) -> impl Iterator<Item = u64> {
    units.array_windows().map(move |&[before, last, value]| {
        zigzag(value.wrapping_sub(trend.predict(level, before, last)))
    })
}

impl Parts {
    pub(super) fn write_series(&mut self, values: &[i64]) {
        let Some((&first, later)) = values.split_first() else { return };
        write_number(first, &mut self.heads);
        if later.iter().fold(0, |bits, value| bits | value ^ first) == 0 {
            return write_number(0, &mut self.heads);
        }
        let mut units = vec![0; 2];
        units.extend(later.iter().map(|value| value.wrapping_sub(first)));
        let divisor = units.iter().try_fold(0, |divisor, unit| {
            Some(gcd(divisor, unit.unsigned_abs())).filter(|&divisor| divisor != 1)
        });
        let divisor = divisor.and_then(|divisor| i64::try_from(divisor).ok()).unwrap_or(1);
        write_number(divisor, &mut self.heads);
        if divisor > 1 {
            units.iter_mut().for_each(|unit| *unit /= divisor);
        }
        let median = *units[2..].to_vec().select_nth_unstable(later.len() / 2).1;
        let bits = |&trend: &Trend| {
            residues(trend, median, &units).map(|it| 64 - it.leading_zeros()).sum::<u32>()
        };
        let trend = Trend::ALL.into_iter().min_by_key(bits).unwrap_or(Trend::Last);
        let residues = Vec::from_iter(residues(trend, median, &units));
        let wide = residues.iter().fold(0, |all, residue| all | residue) > 0xff;
        write_number(trend as i64 * 2 + i64::from(wide), &mut self.heads);
        write_number(if matches!(trend, Trend::Level) { median } else { 0 }, &mut self.heads);
        self.low.extend(residues.iter().map(|&residue| residue as u8));
        if wide {
            residues.iter().for_each(|residue| write_unsigned(residue >> 8, &mut self.high));
        }
    }
}

pub(super) struct Reader<'h, 'r> {
    pub heads: &'r mut &'h [u8],
    pub low: &'r [u8],
    pub high: &'r [u8],
}

/// Skips the head of a series that has values. `None` for damaged heads.
pub(super) fn skip_head(heads: &mut &[u8]) -> Option<()> {
    let (_first, divisor) = (read_number(heads)?, read_number(heads)?);
    if divisor != 0 {
        let (_form, _level) = (read_number(heads)?, read_number(heads)?);
    }
    Some(())
}

impl Reader<'_, '_> {
    /// `None` for damaged parts.
    pub(super) fn read_series(&mut self, count: usize) -> Option<Vec<i64>> {
        if count == 0 {
            return Some(Vec::new());
        }
        let (first, divisor) = (read_number(self.heads)?, read_number(self.heads)?);
        let mut values = vec![first; count];
        if divisor == 0 {
            return Some(values);
        }
        let (form, level) = (read_number(self.heads)?, read_number(self.heads)?);
        let trend = *Trend::ALL.get(usize::try_from(form / 2).ok()?)?;
        let (mut before, mut last) = (0, 0);
        for (value, &low) in values[1..].iter_mut().zip(self.low.split_off(..count - 1)?) {
            let high = match form % 2 {
                0 => 0,
                _ => decode_varint(&mut self.high).ok()?,
            };
            let residue = unzigzag(high << 8 | u64::from(low));
            let units = trend.predict(level, before, last).wrapping_add(residue);
            (before, last) = (last, units);
            *value = first.wrapping_add(units.wrapping_mul(divisor));
        }
        Some(values)
    }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
