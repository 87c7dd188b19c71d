//! Reads calendar dates as spreadsheets and people write them.

pub use jiff::civil::Date;
use jiff::{ToSpan, civil::date};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MAX_DATE_BYTES: usize = 64;

/// Text that has the shape of a date. Where both readings are `None`, there is no such day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrittenDate<'a> {
    pub day_first: Option<Date>,
    pub month_first: Option<Date>,
    /// For `27-03-01`. Only the user can say that it is meant.
    pub year_first: Option<Date>,
    /// Its numbers are joined by dots, which countries that put the month first do not use.
    pub is_dotted: bool,
    /// It could as well be a version or a position, as `1.2.27` and `2024.1.2` could.
    pub is_doubtful: bool,
    /// The time of day as written. Empty for midnight, which spreadsheets add to plain dates.
    pub time: &'a str,
}

impl<'a> WrittenDate<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.len() > MAX_DATE_BYTES {
            return None;
        }
        let (date, time) = split_time(text.trim())?;
        let mut parts = date.split(['-', '/', '.', ',', ' ']).filter(|part| !part.is_empty());
        let first = parts.find(|part| position(&WEEKDAYS, part).is_none())?;
        let (a, b, c) = (first, parts.next()?, parts.next()?);
        if parts.next().is_some() {
            return None;
        }
        let is_dotted = date.contains('.');
        let on = |year, month, day| Date::new(year, month, day).ok();
        let certain = |date, is_doubtful| {
            Some(Self {
                day_first: date,
                month_first: date,
                year_first: date,
                is_dotted,
                is_doubtful,
                time,
            })
        };
        let is_year_first = a.len() == 4 && year(a).is_some();
        match (position(&MONTHS, a), position(&MONTHS, b)) {
            (Some(month), _) => certain(on(year(c)?, month, ordinal(b)?), false),
            (_, Some(month)) if is_year_first => certain(on(year(a)?, month, ordinal(c)?), false),
            (_, Some(month)) => certain(on(year(c)?, month, ordinal(a)?), false),
            _ if is_year_first => {
                certain(on(year(a)?, small(b)?, small(c)?), is_dotted && b.len() + c.len() < 4)
            }
            _ => Some(Self {
                day_first: on(year(c)?, small(b)?, small(a)?),
                month_first: on(year(c)?, small(a)?, small(b)?),
                year_first: year(a).zip(small(c)).and_then(|(year, day)| on(year, small(b)?, day)),
                is_dotted,
                is_doubtful: c.len() == 2,
                time,
            }),
        }
    }

    /// The date, if the text alone decides it.
    pub fn certain(&self) -> Option<Date> {
        match (self.day_first, self.month_first) {
            _ if self.is_doubtful => None,
            (Some(one), Some(other)) => (one == other).then_some(one),
            (one, other) => one.or(other),
        }
    }
}

/// Reads `20270301`, or the count of days that a spreadsheet shows for a date that has lost its format.
pub fn from_number(text: &str) -> Option<Date> {
    match text.strip_suffix(".0").unwrap_or(text).parse::<i32>().ok()? {
        // From 2000 to 2099.
        days @ 36_526..=73_050 => date(1899, 12, 30).checked_add(days.days()).ok(),
        digits @ 19_000_000..22_000_000 => {
            Date::new((digits / 10_000) as i16, (digits / 100 % 100) as i8, (digits % 100) as i8)
                .ok()
        }
        _ => None,
    }
}

fn split_time(text: &str) -> Option<(&str, &str)> {
    let Some((before, _)) = text.split_once(':') else { return Some((text, "")) };
    let (date, time) = text.split_at(before.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let is_zero = |rest: &str| rest.chars().all(|c| "0:.+Zz ".contains(c));
    let is_midnight = is_zero(time)
        || time.strip_prefix("12").and_then(|rest| rest.strip_suffix("AM")).is_some_and(is_zero);
    Some((date.strip_suffix([' ', 'T', 't'])?, if is_midnight { "" } else { time }))
}

/// Which of `names` the word is, or begins with three letters or more. The first is 1.
fn position(names: &[&str], word: &str) -> Option<i8> {
    let begins =
        |name: &str| name.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    (1..).zip(names).find(|(_, name)| word.len() >= 3 && begins(name)).map(|(number, _)| number)
}

fn small(digits: &str) -> Option<i8> {
    digits.parse().ok().filter(|_| digits.len() <= 2 && !digits.starts_with('+'))
}

fn ordinal(word: &str) -> Option<i8> {
    small(["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word))
}

/// A year of two digits is from 1969 to 2068, as in POSIX.
fn year(digits: &str) -> Option<i16> {
    match (digits.len(), digits.parse().ok().filter(|_| !digits.starts_with('+'))?) {
        (2, year @ 0..69) => Some(2000 + year),
        (2, year) => Some(1900 + year),
        (4, year @ (1900..2200 | 9999)) => Some(year),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn certain(text: &str) -> Option<String> {
        Some(WrittenDate::parse(text)?.certain()?.to_string())
    }

    #[test]
    fn the_usual_spellings_are_one_date() {
        for text in [
            "2027-03-21",
            "2027/3/21",
            "21.03.2027",
            "3/21/2027 12:00:00 AM",
            "21-MAR-27",
            "Sunday, March 21st, 2027",
            "2027-03-21T14:30:00Z",
        ] {
            assert_eq!(certain(text).as_deref(), Some("2027-03-21"), "{text}");
        }
    }

    #[test]
    fn versions_addresses_and_what_reads_two_ways_are_not_certain() {
        for text in ["550.90.07", "2024.1.2", "1.13.27", "0000:3b:00.0", "1/2/2027", "2027-02-30"] {
            assert_eq!(certain(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_date_is_among_its_readings(year in 1990..2068i16, month in 1..=12i8, day in 1..=28i8) {
            let date = Date::new(year, month, day).ok();
            let name = MONTHS[month as usize - 1];
            for text in [format!("{year}-{month}-{day}"), format!("{day} {name} {year}"), format!("{day}/{month}/{:02}", year % 100)] {
                prop_assert_eq!(WrittenDate::parse(&text).unwrap().day_first, date);
            }
            let text = format!("{month:02}/{day:02}/{year}");
            prop_assert_eq!(WrittenDate::parse(&text).unwrap().month_first, date);
        }

        #[test]
        fn whatever_is_read_reads_the_same_once_rewritten(text in "([0-9]{1,4}|mar|é|\\+)([-/.: T]([0-9]{1,4}|mar|é)){0,4}") {
            if let Some(date) = certain(&text) {
                prop_assert_eq!(certain(&date), Some(date));
            }
        }
    }
}
