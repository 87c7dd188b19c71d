//! Durations and moments as people type and read them. Moments are milliseconds since the Unix epoch.

mod parse;

use std::time::Duration;

use jiff::{
    Timestamp,
    fmt::temporal::{DateTimeParser, DateTimePrinter},
    tz::TimeZone,
};
pub use parse::{parse_age, parse_duration, parse_retention, parse_time, parse_time_at};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// What a report on a period can go by, besides fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CalendarUnit {
    Day,
    Month,
}

impl CalendarUnit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        [Self::Day, Self::Month].into_iter().find(|it| it.name().eq_ignore_ascii_case(name.trim()))
    }
}

/// This machine's time zone as a server reads it, such as `Europe/Berlin`. `None` if `/etc/localtime` is a
/// copy, which holds no name.
pub fn zone_name() -> Option<String> {
    let zone = TimeZone::system();
    // A machine that has no zone keeps UTC.
    let zone = if zone.is_unknown() { TimeZone::UTC } else { zone };
    DateTimePrinter::new().time_zone_to_string(&zone).ok()
}

/// Fails if `TZ` names no zone, in which case all times would silently be in UTC.
pub fn check_zone() -> Result<(), String> {
    match std::env::var_os("TZ") {
        Some(name) if TimeZone::system().is_unknown() => Err(format!(
            "TZ={} is no time zone that this machine knows; write one such as Europe/Berlin",
            name.display()
        )),
        _ => Ok(()),
    }
}

/// Reads an IANA name, an offset or a POSIX rule.
pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    DateTimeParser::new().parse_time_zone(name).map_err(|_| {
        let name = crate::text::truncate(name, 100);
        format!("there is no time zone '{name}'; write one such as Europe/Berlin")
    })
}

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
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

/// Like [`local`], and says which zone that is.
pub fn local_with_offset(time_ms: i64) -> String {
    timestamp(time_ms).to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z (%:z)").to_string()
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
    use super::*;

    #[test]
    fn any_number_prints_as_a_time() {
        assert_eq!(rfc3339(1500), "1970-01-01T00:00:01.500Z");
        assert!(rfc3339(i64::MAX).starts_with("9999"));
    }
}
