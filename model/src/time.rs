//! Durations and moments as people type and read them. Moments are milliseconds since the Unix epoch.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Reads `100ms`, `1.5s`, `10 min`, `1h30m`, `7d` or `2w`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parse = || {
        let span: Span = text.trim().to_ascii_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    parse().ok_or_else(|| "write a number with a unit, such as 100ms, 10s, 5m, 2h or 7d".to_owned())
}

/// Reads `now`, an age such as `7d`, a local date with or without a time, or RFC 3339.
pub fn parse_time(text: &str) -> Result<i64, String> {
    parse_time_at(text, now_ms(), TimeZone::system())
}

fn parse_time_at(text: &str, now_ms: i64, zone: TimeZone) -> Result<i64, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(now_ms);
    }
    if let Ok(age) = parse_duration(text.trim_start_matches('-').trim_end_matches(" ago")) {
        return Ok(now_ms.saturating_sub(millis(age)));
    }
    let local = || Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(zone).ok()?.timestamp());
    match text.parse::<Timestamp>().ok().or_else(local) {
        Some(moment) => Ok(moment.as_millisecond()),
        None => {
            Err("write an age (90m, 7d), a date (2026-03-01), a local time (2026-03-01 14:30) \
                     or RFC 3339 (2026-03-01T14:30:00Z)"
                .to_owned())
        }
    }
}

fn timestamp(time_ms: i64) -> Timestamp {
    let nearest = if time_ms < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_millisecond(time_ms).unwrap_or(nearest)
}

/// In UTC, always with milliseconds, so that the texts sort as the moments do.
pub fn rfc3339(time_ms: i64) -> String {
    format!("{:.3}", timestamp(time_ms))
}

/// In this machine's time zone, to the second or the millisecond.
pub fn local(time_ms: i64, with_millis: bool) -> String {
    let format = if with_millis { "%F %T%.3f" } else { "%F %T" };
    timestamp(time_ms).to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

/// A length of time in its largest whole unit, such as `3m`.
pub fn rounded(length_ms: i64) -> String {
    match length_ms {
        ..MINUTE => format!("{}s", length_ms.max(0) / SECOND),
        MINUTE..HOUR => format!("{}m", length_ms / MINUTE),
        _ if length_ms < 2 * DAY => format!("{}h", length_ms / HOUR),
        _ => format!("{}d", length_ms / DAY),
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;

    use super::*;

    #[test]
    fn durations_need_a_unit() {
        for (text, ms) in [
            ("100ms", 100),
            ("1.5s", 1500),
            ("10 min", 10 * MINUTE),
            ("1H30M", 90 * MINUTE),
            ("2w", 14 * DAY),
        ] {
            assert_eq!(parse_duration(text).map(millis), Ok(ms), "{text}");
        }
        for text in ["", "10", "-5s", "fast", "1y", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn dates_are_local_unless_they_name_a_zone() {
        let parse = |text| parse_time_at(text, 10 * DAY, TimeZone::fixed(offset(2)));
        assert_eq!(parse("7d"), Ok(3 * DAY));
        assert_eq!(parse("2h ago"), Ok(10 * DAY - 2 * HOUR));
        assert_eq!(parse("1970-01-02"), Ok(DAY - 2 * HOUR));
        assert_eq!(parse("1970-01-02 03:00"), Ok(DAY + HOUR));
        assert_eq!(parse("1970-01-02T03:00:00Z"), Ok(DAY + 3 * HOUR));
        assert!(parse("01/02/2024").is_err());
    }

    #[test]
    fn any_number_prints_as_a_time() {
        assert_eq!(rfc3339(1500), "1970-01-01T00:00:01.500Z");
        assert!(rfc3339(i64::MAX).starts_with("9999"));
    }
}
