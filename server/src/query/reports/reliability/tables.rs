//! The tables of failures and of availability.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Table, Value,
    time::{DAY, HOUR},
};

use super::{Condition, ReliabilityReport, Sums};
use crate::query::reports::{Cell, number, tabulate};

/// A card's sums within one group.
type Item<'a> = (u64, &'a Sums);

impl ReliabilityReport<'_> {
    fn table<'a>(&'a self, cells: &[Cell<Item<'a>>]) -> Table {
        // Sorted, since values that differ only in letter case are shown as the first of them.
        let sums = BTreeMap::from_iter(&self.sums).into_iter();
        let items = sums.map(|(&(group, card), sums)| (self.groups[group].clone(), (card, sums)));
        tabulate(self.query.key_columns(), items, cells)
    }

    pub(crate) fn failures(&self) -> Table {
        self.table(&[
            (number("count"), |items| count_cards(items, |_| true)),
            (number("gpu_days"), |items| ratio(total(items, |it| it.watched_ms), DAY)),
            (number("failed"), |items| count_cards(items, |it| it.faults + it.critical > 0)),
            (number("faults"), |items| total(items, |it| it.faults).into()),
            (number("critical"), |items| total(items, |it| it.critical).into()),
            (number("replaced"), |items| total(items, |it| it.replaced).into()),
            (number("fault_rate"), |items| rate(items, |it| it.faults)),
            (number("critical_rate"), |items| rate(items, |it| it.critical)),
            (number("replaced_rate"), |items| rate(items, |it| it.replaced)),
        ])
    }

    pub(crate) fn availability(&self) -> Table {
        let percent = |name| number(name).in_unit("%");
        self.table(&[
            (number("count"), |items| count_cards(items, |_| true)),
            (number("gpu_hours"), |items| ratio(total(items, Sums::length_ms), HOUR)),
            (percent("fit"), |items| share(items, Condition::Fit)),
            (percent("missing"), |items| share(items, Condition::Missing)),
            (percent("unhealthy"), |items| share(items, Condition::Unhealthy)),
            (percent("cordoned"), |items| share(items, Condition::Cordoned)),
            (percent("unknown"), |items| share(items, Condition::Unknown)),
            (number("repairs"), |items| total(items, |it| it.repairs).into()),
            (number("mean_repair_hours"), |items| {
                ratio(total(items, |it| it.repair_ms), total(items, |it| it.repairs) * HOUR)
            }),
            (number("unrepaired"), |items| total(items, |it| it.unrepaired).into()),
        ])
    }
}

fn total(items: &[Item], part: impl Fn(&Sums) -> i64) -> i64 {
    items.iter().map(|(_, sums)| part(sums)).sum()
}

fn count_cards(items: &[Item], counts: fn(&Sums) -> bool) -> Value {
    let cards = items.iter().filter(|(_, sums)| counts(sums)).map(|(card, _)| card);
    BTreeSet::from_iter(cards).len().into()
}

/// For each 1,000 GPU-days.
fn rate(items: &[Item], part: fn(&Sums) -> i64) -> Value {
    let watched_ms = total(items, |it| it.watched_ms);
    hundredths(total(items, part) as f64 * 1000.0 * DAY as f64 / watched_ms as f64)
}

/// In percent. It is 0 or 100 only if that is exact.
fn share(items: &[Item], condition: Condition) -> Value {
    let part_ms = total(items, |it| it.by_condition_ms[condition as usize]);
    let whole_ms = total(items, Sums::length_ms);
    let percent = 100.0 * part_ms as f64 / whole_ms as f64;
    hundredths(if (1..whole_ms).contains(&part_ms) { percent.clamp(0.01, 99.99) } else { percent })
}

/// Unknown if `whole` is 0.
fn ratio(part: i64, whole: i64) -> Value {
    hundredths(part as f64 / whole as f64)
}

fn hundredths(number: f64) -> Value {
    ((number * 100.0).round() / 100.0).into()
}
