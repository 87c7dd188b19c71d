//! Predictive coding: a series is stored as a trend, and the small residues that the trend leaves.
//!
//! A series' head starts with its first value and the greatest common divisor of its steps. If the
//! divisor is not 0, a trend follows, and each later value has a residue in units of the divisor.

use prost::encoding::{decode_varint, encode_varint};

use super::numbers::{read_number, unzigzag, write_number, zigzag};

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

/// Predicts each value in turn, relative to the first value and in units of the divisor.
struct Forecast {
    trend: Trend,
    next: i64,
    last: i64,
}

impl Forecast {
    fn learn(&mut self, value: i64) {
        self.next = match self.trend {
            Trend::Last => value,
            Trend::Level => self.next,
            Trend::Slope => value.wrapping_add(value.wrapping_sub(self.last)),
        };
        self.last = value;
    }
}

/// What each trend leaves of each unit, zigzag encoded. `level` is that of [`Trend::Level`].
fn residues(level: i64, units: &[i64]) -> impl Iterator<Item = [u64; 3]> {
    let trends = [(Trend::Last, 0), (Trend::Level, level), (Trend::Slope, 0)];
    let mut forecasts = trends.map(|(trend, next)| Forecast { trend, next, last: 0 });
    units.iter().map(move |&value| {
        forecasts.each_mut().map(|forecast| {
            let residue = value.wrapping_sub(forecast.next);
            forecast.learn(value);
            zigzag(residue)
        })
    })
}

impl Parts {
    pub(super) fn write_series(&mut self, values: &[i64]) {
        let Some((&first, later)) = values.split_first() else { return };
        write_number(first, &mut self.heads);
        if later.iter().fold(0, |bits, value| bits | value ^ first) == 0 {
            return write_number(0, &mut self.heads);
        }
        let mut units = Vec::from_iter(later.iter().map(|value| value.wrapping_sub(first)));
        let divisor = units.iter().fold(0, |divisor, unit| gcd(divisor, unit.unsigned_abs()));
        let divisor = i64::try_from(divisor).unwrap_or(1);
        write_number(divisor, &mut self.heads);
        if divisor > 1 {
            units.iter_mut().for_each(|unit| *unit /= divisor);
        }
        let median = *units.clone().select_nth_unstable(units.len() / 2).1;
        let (mut bits, mut all) = ([0; 3], [0; 3]);
        for residues in residues(median, &units) {
            for (trend, residue) in residues.into_iter().enumerate() {
                bits[trend] += 64 - residue.leading_zeros();
                all[trend] |= residue;
            }
        }
        let trend = (0..3).min_by_key(|&trend| bits[trend]).unwrap_or(0);
        let wide = all[trend] > 0xff;
        write_number(trend as i64 * 2 + i64::from(wide), &mut self.heads);
        write_number(if trend == Trend::Level as usize { median } else { 0 }, &mut self.heads);
        self.low.extend(residues(median, &units).map(|residues| residues[trend] as u8));
        if wide {
            for residues in residues(median, &units) {
                encode_varint(residues[trend] >> 8, &mut self.high);
            }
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
        let trend =
            *[Trend::Last, Trend::Level, Trend::Slope].get(usize::try_from(form / 2).ok()?)?;
        let mut forecast = Forecast { trend, next: level, last: 0 };
        for (value, &low) in values[1..].iter_mut().zip(self.low.split_off(..count - 1)?) {
            let high = match form % 2 {
                0 => 0,
                _ => decode_varint(&mut self.high).ok()?,
            };
            let units = forecast.next.wrapping_add(unzigzag(high << 8 | u64::from(low)));
            forecast.learn(units);
            *value = first.wrapping_add(units.wrapping_mul(divisor));
        }
        Some(values)
    }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while a > 1 && b != 0 {
        b %= a;
        if b != 0 {
            (a, b) = (b, a);
        }
    }
    if a == 0 { b } else { a }
}
