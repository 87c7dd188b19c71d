//! Days and months in a reader's time zone.

use std::ops::Range;

use gpuinv_model::{
    Column, Value, ValueType,
    text::truncate,
    time::{CalendarUnit, parse_zone},
};
use jiff::{Span, Timestamp, ToSpan, civil::Date, tz::TimeZone};

/// The most days or months in one report. Rollups are kept for 400 days by default.
const MAX_PIECES: usize = 500;

/// A time zone, and the units by which a report goes.
pub(crate) struct Calendar {
    zone: TimeZone,
    units: Vec<CalendarUnit>,
}

/// A part of a period that lies within one day or month.
#[derive(Debug)]
pub(crate) struct Piece {
    pub period: Range<i64>,
    /// A value for each of [`Calendar::columns`].
    pub keys: Vec<Value>,
}

impl Calendar {
    /// Takes `day` and `month` out of `group_by`. An empty zone is UTC.
    pub(crate) fn new(zone: &str, group_by: &mut Vec<String>) -> Result<Self, String> {
        let zone = if zone.is_empty() { TimeZone::UTC } else { parse_zone(zone)? };
        let mut units = Vec::new();
        for unit in group_by.iter().filter_map(|name| CalendarUnit::parse(name)) {
            if !units.contains(&unit) {
                units.push(unit);
            }
        }
        group_by.retain(|name| CalendarUnit::parse(name).is_none());
        Ok(Self { zone, units })
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        self.units.iter().map(|unit| Column::new(unit.name(), ValueType::Text)).collect()
    }

    /// The smallest of the units, at which a period is cut.
    fn unit(&self) -> Option<CalendarUnit> {
        self.units.iter().copied().min()
    }

    /// The whole of a month such as `2026-12`.
    pub(crate) fn month(&self, text: &str) -> Result<Range<i64>, String> {
        let parse = || {
            let (year, month) = text.trim().split_once('-').filter(|(year, _)| year.len() == 4)?;
            let first = Date::new(year.parse().ok()?, month.parse().ok()?, 1).ok()?;
            Some(self.start_ms(first)..self.start_ms(first.saturating_add(1.month())))
        };
        parse().ok_or_else(|| {
            format!("'{}' is no month; write one such as 2026-12", truncate(text, 100))
        })
    }

    /// The start of the 7 days or 12 months that end at a time. `None` for a report that goes by neither.
    pub(crate) fn default_since_ms(&self, until_ms: i64) -> Option<i64> {
        let unit = self.unit()?;
        let earlier = match unit {
            CalendarUnit::Day => 6.days(),
            CalendarUnit::Month => 11.months(),
        };
        Some(self.start_ms(self.first_date(unit, until_ms - 1).saturating_sub(earlier)))
    }

    /// Cuts a period at each midnight or start of a month. Without a unit, it stays whole.
    pub(crate) fn cut(&self, period: Range<i64>) -> Result<Vec<Piece>, String> {
        let Some(unit) = self.unit() else { return Ok(vec![Piece { period, keys: Vec::new() }]) };
        let (mut pieces, mut start_ms) = (Vec::new(), period.start);
        let mut date = self.first_date(unit, period.start);
        while start_ms < period.end {
            if pieces.len() == MAX_PIECES {
                let unit = unit.name();
                return Err(format!(
                    "a report goes by at most {MAX_PIECES} {unit}s; ask for a shorter period"
                ));
            }
            let next = date.saturating_add(length(unit));
            let end_ms = self.start_ms(next).min(period.end);
            // A zone can skip a whole day, or step back across midnight.
            if end_ms > start_ms {
                let keys = self.units.iter().map(|&unit| label(unit, date)).collect();
                pieces.push(Piece { period: start_ms..end_ms, keys });
                start_ms = end_ms;
            }
            date = next;
        }
        Ok(pieces)
    }

    /// The first date of the day or month that a time lies in.
    fn first_date(&self, unit: CalendarUnit, time_ms: i64) -> Date {
        let time = Timestamp::from_millisecond(time_ms).unwrap_or(Timestamp::MAX);
        let date = time.to_zoned_datetime(self.zone.clone()).date();
        match unit {
            CalendarUnit::Day => date,
            CalendarUnit::Month => date.first_of_month(),
        }
    }

    /// The first moment of a date, which is 01:00 where summer time begins at midnight.
    fn start_ms(&self, date: Date) -> i64 {
        let start = date.to_zoned_datetime(self.zone.clone());
        start.map_or(i64::MAX, |start| start.timestamp().as_millisecond())
    }
}

fn length(unit: CalendarUnit) -> Span {
    match unit {
        CalendarUnit::Day => 1.day(),
        CalendarUnit::Month => 1.month(),
    }
}

fn label(unit: CalendarUnit, date: Date) -> Value {
    let format = match unit {
        CalendarUnit::Day => "%F",
        CalendarUnit::Month => "%Y-%m",
    };
    date.strftime(format).to_string().into()
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::{DAY, HOUR, rfc3339};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn calendar(zone: &str, by: &str) -> Calendar {
        Calendar::new(zone, &mut by.split(',').map(str::to_owned).collect()).unwrap()
    }

    fn ms(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    /// Each piece's keys, and its length in hours.
    fn cut(zone: &str, by: &str, since: &str, until: &str) -> String {
        let describe = |Piece { period, keys }| {
            format!("{} {}", Value::List(keys), (period.end - period.start) as f64 / HOUR as f64)
        };
        let pieces = calendar(zone, by).cut(ms(since)..ms(until)).unwrap();
        Vec::from_iter(pieces.into_iter().map(describe)).join("; ")
    }

    #[test]
    fn a_day_lasts_from_one_local_midnight_to_the_next() {
        let days = |zone, since, until| cut(zone, "day", since, until);
        for berlin in ["Europe/Berlin", "europe/berlin", "CET-1CEST,M3.5.0,M10.5.0/3"] {
            let spring = days(berlin, "2026-03-28T12:00Z", "2026-03-30T00:00Z");
            assert_eq!(spring, "2026-03-28 11; 2026-03-29 23; 2026-03-30 2");
            assert_eq!(days(berlin, "2026-10-24T22:00Z", "2026-10-25T23:00Z"), "2026-10-25 25");
        }
        for kolkata in ["Asia/Kolkata", "+05:30"] {
            let found = days(kolkata, "2026-12-01T00:00Z", "2026-12-02T00:00Z");
            assert_eq!(found, "2026-12-01 18.5; 2026-12-02 5.5");
        }
        // Chile's summer time begins at midnight, and Samoa left out a day.
        let chile = days("America/Santiago", "2026-09-05T04:00Z", "2026-09-07T03:00Z");
        assert_eq!(chile, "2026-09-05 24; 2026-09-06 23");
        let samoa = days("Pacific/Apia", "2011-12-29T10:00Z", "2011-12-31T10:00Z");
        assert_eq!(samoa, "2011-12-29 24; 2011-12-31 24");
    }

    #[test]
    fn months_are_the_readers() {
        let by = |by| cut("America/New_York", by, "2026-12-31T00:00Z", "2027-01-01T12:00Z");
        assert_eq!(by("Month"), "2026-12 29; 2027-01 7");
        assert_eq!(
            by("month,day,month"),
            "2026-12,2026-12-30 5; 2026-12,2026-12-31 24; 2027-01,2027-01-01 7"
        );
        assert_eq!(by("model"), " 36");

        let berlin = calendar("Europe/Berlin", "");
        for march in ["2026-03", "2026-3"] {
            assert_eq!(berlin.month(march), Ok(ms("2026-02-28T23:00Z")..ms("2026-03-31T22:00Z")));
        }
        for wrong in ["2026-13", "26-12", "12-2026", "2026-12-01", "2026", "december", ""] {
            assert!(berlin.month(wrong).unwrap_err().contains("is no month"), "{wrong}");
        }
    }

    #[test]
    fn the_default_period_begins_with_a_whole_day_or_month() {
        let since = |by, until| calendar("+01:00", by).default_since_ms(ms(until)).map(rfc3339);
        assert_eq!(since("day", "2026-12-29T15:00Z").unwrap(), "2026-12-22T23:00:00.000Z");
        assert_eq!(since("day", "2026-12-29T23:00Z").unwrap(), "2026-12-22T23:00:00.000Z");
        assert_eq!(since("month", "2026-12-29T15:00Z").unwrap(), "2025-12-31T23:00:00.000Z");
        assert_eq!(since("model", "2026-12-29T15:00Z"), None);
    }

    #[test]
    fn too_many_days_and_unknown_zones_are_refused() {
        assert_eq!(calendar("", "day").cut(0..500 * DAY).unwrap().len(), 500);
        let error = calendar("", "day").cut(0..500 * DAY + 1).unwrap_err();
        assert!(error.contains("at most 500 days"), "{error}");
        for zone in ["Mars/Olympus", "../UTC", "Berlin"] {
            let error = Calendar::new(zone, &mut Vec::new()).err().unwrap();
            assert!(error.contains("there is no time zone"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_pieces_make_up_the_period(
            zone in "UTC|America/St_Johns|America/Havana|Asia/Kathmandu|Australia/Lord_Howe",
            by in "day|month",
            since_ms in 0..25_000 * DAY,
            length_ms in 1..400 * DAY,
        ) {
            let mut next_ms = since_ms;
            for piece in calendar(&zone, &by).cut(since_ms..since_ms + length_ms).unwrap() {
                prop_assert!(piece.period.start == next_ms && !piece.period.is_empty());
                next_ms = piece.period.end;
            }
            prop_assert_eq!(next_ms, since_ms + length_ms);
        }

        #[test]
        fn any_month_is_read_or_refused(text in "[-+0-9]{4}-[-+0-9]{0,3}|9999-12|\\PC{0,9}") {
            if let Ok(month) = calendar("Pacific/Kiritimati", "").month(&text) {
                prop_assert!(month.start < month.end);
            }
        }
    }
}
