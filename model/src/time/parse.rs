//! Parses the durations and times that people type.

use std::time::Duration;

use jiff::{
    Span, SpanRelativeTo, Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use super::{DAY, check_zone, millis, now_ms, timestamp};

const DURATION_HELP: &str = "write a number with a unit, such as 100ms, 10s, 5m, 2h, 7d, 1mo or 1y";
const TIME_HELP: &str = "write an age (90m, 7d, 1mo), today, yesterday, a month (2026-03), a date \
                         (2026-03-01), a local time (2026-03-01 14:30) or RFC 3339 \
                         (2026-03-01T14:30:00Z)";

/// Reads `100ms`, `1.5s`, `10 min`, `1h30m`, `7d`, `2w`, `1mo` or `1y`, as a duration that starts now.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let (length, now_ms) = (Length::parse(text)?, now_ms());
    let end_ms = length.shift(now_ms, 1, TimeZone::system()).ok_or(DURATION_HELP)?;
    Ok(match length.months {
        0 => length.rest,
        _ => Duration::from_millis(end_ms.abs_diff(now_ms)),
    })
}

/// Reads a duration that ends now, in milliseconds.
pub fn parse_age(text: &str) -> Result<i64, String> {
    let now_ms = now_ms();
    let start_ms = Length::parse(text)?.shift(now_ms, -1, TimeZone::system());
    Ok(now_ms.saturating_sub(start_ms.ok_or(DURATION_HELP)?))
}

/// Reads how long to keep something. Months and years count at their longest, so that nothing is
/// deleted early at any time of the year.
pub fn parse_retention(text: &str) -> Result<Duration, String> {
    let Length { months, rest } = Length::parse(text)?;
    let days = months / 12 * 366 + months % 12 * 31;
    Ok(rest.saturating_add(Duration::from_millis((days * DAY).unsigned_abs())))
}

/// Reads `now`, `today`, `yesterday`, an age such as `7d`, a local month, date or time, or RFC 3339.
pub fn parse_time(text: &str) -> Result<i64, String> {
    parse_time_at(text, now_ms(), TimeZone::system())
}

/// As [`parse_time`], for a server, whose time and zone are not always its machine's.
pub fn parse_time_at(text: &str, now_ms: i64, zone: TimeZone) -> Result<i64, String> {
    refuse_ambiguous_unit(text)?;
    let text = text.trim().to_ascii_lowercase();
    let local = |time: DateTime| {
        Some(time.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_millisecond())
    };
    let today = timestamp(now_ms).to_zoned_datetime(zone.clone()).date();
    let age = || {
        // `14:30:00` would be read as 14.5 hours.
        let age = text.strip_suffix(" ago").or((!text.contains(':')).then_some(&text))?;
        Length::parse(age.trim_start_matches('-')).ok()?.shift(now_ms, -1, zone.clone())
    };
    let in_any_zone = (text == "now").then_some(now_ms).or_else(age);
    if let Some(time_ms) =
        in_any_zone.or_else(|| Some(text.parse::<Timestamp>().ok()?.as_millisecond()))
    {
        return Ok(time_ms);
    }
    if zone.is_unknown() {
        check_zone()?;
    }
    let time_ms = match text.as_str() {
        "today" => local(today.into()),
        "yesterday" => today.yesterday().ok().and_then(|day| local(day.into())),
        _ => (text.parse().ok().and_then(local))
            .or_else(|| local(format!("{text}-01").parse::<Date>().ok()?.into())),
    };
    time_ms.ok_or_else(|| TIME_HELP.to_owned())
}

/// Other tools use `M` for months. After weeks, days or hours, it can only mean minutes.
fn refuse_ambiguous_unit(text: &str) -> Result<(), String> {
    let mut units = text.split(|c: char| !c.is_ascii_alphabetic()).filter(|unit| !unit.is_empty());
    if units.find(|unit| !unit.starts_with(['y', 'Y'])) == Some("M") {
        return Err("the unit M is ambiguous; write m for minutes, or mo for months".to_owned());
    }
    Ok(())
}

/// A duration as typed: calendar months, and the rest, in which a day is 24 hours.
struct Length {
    months: i64,
    rest: Duration,
}

impl Length {
    fn parse(text: &str) -> Result<Self, String> {
        refuse_ambiguous_unit(text)?;
        let parse = || {
            let span: Span = text.trim().to_ascii_lowercase().parse().ok()?;
            let months = i64::from(span.get_years()) * 12 + i64::from(span.get_months());
            let rest = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours());
            (!span.is_negative()).then_some(Self { months, rest: rest.ok()?.try_into().ok()? })
        };
        parse().ok_or_else(|| DURATION_HELP.to_owned())
    }

    /// The time that is this long after `from_ms`, or before it if `sign` is -1.
    fn shift(&self, from_ms: i64, sign: i64, zone: TimeZone) -> Option<i64> {
        let months = Span::new().try_months(sign * self.months).ok()?;
        let shifted = timestamp(from_ms).to_zoned_datetime(zone).checked_add(months).ok()?;
        Some(shifted.timestamp().as_millisecond().saturating_add(sign * millis(self.rest)))
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::time::{HOUR, MINUTE, rfc3339};

    /// Central Europe, where summer time began on 2026-03-29.
    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn read_at(text: &str, now: &str) -> Result<String, String> {
        parse_time_at(text, now.parse::<Timestamp>().unwrap().as_millisecond(), berlin())
            .map(rfc3339)
    }

    #[test]
    fn durations_need_a_unit() {
        for (text, ms) in [
            ("100ms", 100),
            ("1.5s", 1500),
            ("10 min", 10 * MINUTE),
            ("1H30M", 90 * MINUTE),
            ("PT1M", MINUTE),
            ("2w", 14 * DAY),
        ] {
            assert_eq!(parse_duration(text).map(millis), Ok(ms), "{text}");
            assert_eq!(parse_age(text), Ok(ms), "{text}");
        }
        for text in ["", "10", "-5s", "-1y", "1y ago", "fast", "19000y", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn months_and_years_are_durations_too() {
        for (text, days) in [("1mo", 28..=31), ("1y", 365..=366), ("1 year 1 day", 366..=367)] {
            for ms in [parse_duration(text).map(millis), parse_age(text)] {
                assert!(days.contains(&((ms.unwrap() + 2 * HOUR) / DAY)), "{text}");
            }
            assert_eq!(parse_retention(text).map(millis), Ok(days.end() * DAY), "{text}");
        }
    }

    #[test]
    fn times_follow_the_readers_calendar() {
        // It is half past midnight on 31 March in Berlin.
        let now = "2026-03-30T22:30:00Z";
        for (text, time) in [
            ("Now", "2026-03-30T22:30"),
            ("today", "2026-03-30T22:00"),
            ("Yesterday", "2026-03-29T22:00"),
            ("7d", "2026-03-23T22:30"),
            ("2H AGO", "2026-03-30T20:30"),
            ("1m", "2026-03-30T22:29"),
            ("1mo", "2026-02-27T23:30"),
            ("-1y", "2025-03-30T22:30"),
            ("1 month 1 hour ago", "2026-02-27T22:30"),
            ("2026-12", "2026-11-30T23:00"),
            ("2026-07-02", "2026-07-01T22:00"),
            ("2026-01-02 03:00", "2026-01-02T02:00"),
            ("2026-01-02T03:00:00Z", "2026-01-02T03:00"),
        ] {
            assert_eq!(read_at(text, now), Ok(format!("{time}:00.000Z")), "{text}");
        }
        // That day had 23 hours.
        assert_eq!(
            read_at("yesterday", "2026-03-30T10:00:00Z").unwrap(),
            "2026-03-28T23:00:00.000Z"
        );
        for text in ["01/02/2024", "2026-13", "2026", "14:30:00", "1.5mo"] {
            assert_eq!(read_at(text, now), Err(TIME_HELP.to_owned()), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_capital_m_is_refused_by_every_parser(text in "-?([1-9][yY] ?)?[0-9]{1,3}(\\.5)? ?M(2d|30s)?( ago)?") {
            let errors = [
                parse_duration(&text).err(),
                parse_age(&text).err(),
                parse_retention(&text).err(),
                parse_time(&text).err(),
            ];
            prop_assert!(errors.iter().all(|error| error.as_ref().is_some_and(|it| it.contains("ambiguous"))));
        }

        #[test]
        fn days_and_months_start_and_step_as_the_calendar_does(
            now_ms in 0..4_000_000_000_000i64,
            hours in -12..=14i8,
            months in 0..240i16,
        ) {
            let zone = TimeZone::fixed(offset(hours));
            let read = |text: &str| parse_time_at(text, now_ms, zone.clone()).unwrap();
            let civil = |ms| timestamp(ms).to_zoned_datetime(zone.clone()).datetime();
            let midnight_ms = now_ms - (now_ms + i64::from(hours) * HOUR).rem_euclid(DAY);
            prop_assert_eq!((read("today"), read("yesterday")), (midnight_ms, midnight_ms - DAY));

            let (now, then_ms) = (civil(now_ms), read(&format!("{months}mo")));
            let then = civil(then_ms);
            prop_assert_eq!((now.year() - then.year()) * 12 + i16::from(now.month() - then.month()), months);
            prop_assert_eq!((then.day(), then.time()), (now.day().min(then.days_in_month()), now.time()));
            prop_assert_eq!(read(&format!("{}y {}mo", months / 12, months % 12)), then_ms);
            let kept_ms = millis(parse_retention(&format!("{months}mo")).unwrap());
            prop_assert!(kept_ms >= now_ms - then_ms);

            let first_ms = midnight_ms - i64::from(now.day() - 1) * DAY;
            prop_assert_eq!(read(&format!("{}-{:02}", now.year(), now.month())), first_ms);
            prop_assert_eq!(read(&rfc3339(now_ms)), now_ms);
        }

        #[test]
        fn any_text_gives_a_value_or_a_reason(text in "([0-9]{1,20}|mo|ago|[yMmdwhPTZé .:+-]){0,6}") {
            let errors = [parse_duration(&text).err(), parse_retention(&text).err(), parse_time(&text).err()];
            prop_assert!(errors.iter().flatten().all(|error| error.contains("write")));
        }
    }
}
