//! Rewrites a list's dates as `2027-03-01`. A column has one order of day and month.

use anyhow::{anyhow, bail};
use clap::ValueEnum;
use gpuinv_model::dates::{Date, WrittenDate, from_number};
use gpuinv_proto::v1::{AssetList, AssetRow};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum DateOrder {
    /// 01/03/2027 is 1 March
    Dmy,
    /// 01/03/2027 is 3 January
    Mdy,
    /// 27-03-01 is 1 March 2027
    Ymd,
}

/// A header with one of these words is that of dates.
const DATE_WORDS: [&str; 4] = ["date", "expiry", "expires", "expiration"];
/// So is one with two of these, as `warranty_end`, or with one above values that look like dates.
const HINT_WORDS: [&str; 12] = [
    "end",
    "ends",
    "start",
    "until",
    "since",
    "eol",
    "warranty",
    "purchased",
    "bought",
    "delivered",
    "installed",
    "received",
];

/// Returns a note for each column that has bare numbers, short years or other text among its dates.
pub(crate) fn normalize_dates(
    list: &mut AssetList,
    order: Option<DateOrder>,
) -> anyhow::Result<Vec<String>> {
    let mut notes = Vec::new();
    for (at, name) in list.columns.iter().enumerate() {
        let column = Column { name, at };
        if column.holds_dates(&list.rows) {
            notes.extend(column.normalize(&mut list.rows, order)?);
        }
    }
    Ok(notes)
}

struct Column<'a> {
    name: &'a str,
    at: usize,
}

impl Column<'_> {
    fn dates<'r>(&self, rows: &'r [AssetRow]) -> impl Iterator<Item = (u32, WrittenDate<'r>)> {
        let at = self.at;
        rows.iter().filter_map(move |row| Some((row.number, WrittenDate::parse(&row.values[at])?)))
    }

    fn holds_dates(&self, rows: &[AssetRow]) -> bool {
        let has = |word: &&str| self.name.split(['_', '-', '.', '/']).any(|own| own == *word);
        let hints = HINT_WORDS.into_iter().filter(has).count();
        let is_sure =
            |date: WrittenDate| !date.is_doubtful && date.day_first.or(date.month_first).is_some();
        DATE_WORDS.iter().any(has)
            || hints > 1
            || self.dates(rows).any(|(_, date)| hints > 0 || is_sure(date))
    }

    /// The order that the column's own dates prove, as `13/01/2027` does.
    fn proven_order(&self, rows: &[AssetRow]) -> anyhow::Result<Option<DateOrder>> {
        let first = |proves: fn(&WrittenDate) -> bool| {
            self.dates(rows).find(|(_, date)| proves(date)).map(|(number, _)| number)
        };
        let day_first = first(|date| date.day_first.is_some() && date.month_first.is_none());
        let month_first = first(|date| date.day_first.is_none() && date.month_first.is_some());
        Ok(match (day_first, month_first) {
            (Some(one), Some(other)) => bail!(
                "{} has the day first in row {one}, and the month first in row {other}; \
                 write its dates as 2027-03-01",
                self.name
            ),
            (Some(_), None) => Some(DateOrder::Dmy),
            (None, Some(_)) => Some(DateOrder::Mdy),
            (None, None) => None,
        })
    }

    fn normalize(
        &self,
        rows: &mut [AssetRow],
        given: Option<DateOrder>,
    ) -> anyhow::Result<Vec<String>> {
        let order = if given.is_some() { given } else { self.proven_order(rows)? };
        let (mut numbers, mut others, mut short) = (None, None, None);
        for row in rows {
            let (number, text) = (row.number, &row.values[self.at]);
            let place = || format!("row {number}: '{text}' in {}", self.name);
            let Some(written) = WrittenDate::parse(text) else {
                if let Some(date) = from_number(text) {
                    numbers.get_or_insert_with(|| {
                        format!("In {} is taken for {date}, and other numbers likewise.", place())
                    });
                    row.values[self.at] = date.to_string();
                } else if !text.is_empty() {
                    others.get_or_insert_with(|| {
                        format!("In {} is no date, and stays text.", place())
                    });
                }
                continue;
            };
            let date = choose(written, order).map_err(|why| anyhow!("{} {why}", place()))?;
            if given.is_none() && written.year_first.is_some_and(|other| other != date) {
                // Nobody puts the year first with slashes or dots, but with hyphens many do.
                if text.split(' ').next().is_some_and(|date| date.contains('-')) {
                    bail!("{} may have the year first; give --dates ymd, dmy or mdy", place());
                }
                short.get_or_insert_with(|| {
                    format!(
                        "In {} is taken for {date}. If the year is first, give --dates ymd.",
                        place()
                    )
                });
            }
            row.values[self.at] = format!("{date} {}", written.time).trim_end().to_owned();
        }
        Ok(numbers.into_iter().chain(others).chain(short).collect())
    }
}

fn choose(written: WrittenDate, order: Option<DateOrder>) -> Result<Date, String> {
    let order = order.or(written.is_dotted.then_some(DateOrder::Dmy));
    match (order, written.day_first, written.month_first) {
        (Some(DateOrder::Ymd), ..) => {
            written.year_first.ok_or("does not have the year first".to_owned())
        }
        (_, None, None) => Err("is no day of the calendar".to_owned()),
        (Some(DateOrder::Dmy), date, _) => date.ok_or("does not have the day first".to_owned()),
        (Some(DateOrder::Mdy), _, date) => date.ok_or("does not have the month first".to_owned()),
        (None, Some(one), Some(other)) if one != other => Err(format!(
            "is ambiguous, since it could be {one} or {other}; give --dates dmy or --dates mdy"
        )),
        (None, Some(date), _) | (None, _, Some(date)) => Ok(date),
    }
}
