//! Reports on a period: utilisation and energy.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use foldhash::HashMap;
use gpuinv_model::{Table, Value, time::HOUR};

use super::{Cell, number, tabulate};
use crate::{
    error::RequestError,
    query::{Selected, Timeline},
    series::{self, Divider, NodeUsage, Sums, Usage, kilowatt_hours},
    state::Fleet,
};

/// The most node-hours that one report divides between groups. Each needs its samples read.
const MAX_DIVIDED_HOURS: usize = 50_000;

/// Adds each card's usage to the group that it belonged to at the time.
pub(crate) struct UsageReport<'a> {
    pub(super) fleet: &'a Fleet,
    targets: &'a Selected,
    pub(super) timeline: Timeline,
    period: Range<i64>,
    /// By group and card.
    pub(super) sums: HashMap<(u32, u64), Usage>,
    /// The hours of nodes in which the period begins or ends, or a group changes.
    undivided: BTreeMap<(String, i64), NodeUsage>,
}

/// How much of a card's hour or day counts for one group.
#[derive(Clone, Copy)]
pub(super) enum Coverage {
    Whole {
        group: u32,
    },
    /// The hour must be divided.
    Partial,
    None,
}

impl<'a> UsageReport<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        targets: &'a Selected,
        timeline: Timeline,
        period: Range<i64>,
    ) -> Self {
        Self {
            fleet,
            targets,
            timeline,
            period,
            sums: HashMap::default(),
            undivided: BTreeMap::new(),
        }
    }

    pub(super) fn clip(&self, span: &Range<i64>) -> Range<i64> {
        span.start.max(self.period.start)..span.end.min(self.period.end)
    }

    /// Adds a node's usage in a span. A span longer than an hour must lie within the period, and no card
    /// may change its group in it.
    pub(crate) fn add(&mut self, node: &str, span: Range<i64>, used: NodeUsage) {
        for (card, usage) in used.cards {
            match self.coverage(node, card, &span) {
                Coverage::Whole { group } => {
                    self.sums.entry((group, card)).or_default().add(&usage)
                }
                Coverage::Partial => _ = self.add_undivided(node, span.start, card, &usage),
                Coverage::None => {}
            }
        }
    }

    pub(super) fn coverage(&mut self, node: &str, card: u64, span: &Range<i64>) -> Coverage {
        if !self.targets.may_include(node) {
            return Coverage::None;
        }
        self.timeline.complete(self.fleet, self.targets, node, card);
        match self.timeline.pieces(node, card, self.clip(span)).next() {
            Some((piece, group)) if piece == *span => Coverage::Whole { group },
            Some(_) => Coverage::Partial,
            None => Coverage::None,
        }
    }

    /// Returns whether there was room for it.
    pub(super) fn add_undivided(
        &mut self,
        node: &str,
        hour_ms: i64,
        card: u64,
        usage: &Usage,
    ) -> bool {
        let has_room = self.undivided.len() <= MAX_DIVIDED_HOURS;
        if has_room {
            let hour = self.undivided.entry((node.to_owned(), hour_ms)).or_default();
            hour.cards.entry(card).or_default().add(usage);
        }
        has_room
    }

    /// The nodes whose day must be added as hours, by the start of that day.
    pub(crate) fn changes_by_day(&self) -> BTreeMap<i64, BTreeSet<String>> {
        self.timeline.changes_by_day()
    }

    /// Each node and hour that must still be given to [`Self::divide`], with its usage.
    pub(crate) fn take_undivided(
        &mut self,
    ) -> Result<BTreeMap<(String, i64), NodeUsage>, RequestError> {
        if self.undivided.len() > MAX_DIVIDED_HOURS {
            return Err(RequestError::Invalid(format!(
                "these fields change within over {MAX_DIVIDED_HOURS} node-hours of that period; ask for a shorter one, or for fewer nodes"
            )));
        }
        Ok(std::mem::take(&mut self.undivided))
    }

    pub(crate) fn divide(&mut self, node: &str, hour_ms: i64, used: NodeUsage, samples: &Divider) {
        let (hour, nothing) = (self.clip(&(hour_ms..hour_ms + HOUR)), Usage::default());
        for (card, total) in used.cards {
            let before = samples.divide(card, total);
            for (piece, group) in self.timeline.pieces(node, card, hour.clone()) {
                let usage = before(piece.end).minus(before(piece.start));
                // A card that ticked and measured nothing is still listed.
                if usage != nothing || total == nothing {
                    self.sums.entry((group, card)).or_default().add(&usage);
                }
            }
        }
    }

    fn table(&self, cells: &[Cell<(u64, Usage)>]) -> Table {
        // Sort the sums, since values that differ only in letter case are shown as the first of them.
        let sums = BTreeMap::from_iter(&self.sums).into_iter();
        let keys = |group: u32| self.timeline.groups[group as usize].clone();
        let items = sums.map(|(&(group, card), &usage)| (keys(group), (card, usage)));
        tabulate(self.timeline.query.key_columns(), items, cells)
    }

    pub(crate) fn utilization(&self) -> Table {
        self.table(&[
            (number("count"), cards),
            (number("util").in_unit("%"), |used| {
                hundredths(total(used).percent_ms as f64 / total(used).watched_ms as f64)
            }),
            (number("gpu_hours"), |used| hundredths(total(used).known_ms() as f64 / HOUR as f64)),
            (number("busy_hours"), |used| {
                known(total(used).known_ms(), total(used).busy_ms() / HOUR as f64)
            }),
            (number("sm_active").in_unit("%"), |used| {
                hundredths(total(used).sm_percent_ms as f64 / total(used).sm_watched_ms as f64)
            }),
        ])
    }

    pub(crate) fn energy(&self) -> Table {
        self.table(&[
            (number("count"), cards),
            (number("energy_kwh").in_unit("kWh"), |used| {
                let kwh = kilowatt_hours(total(used).energy_mj);
                (total(used).metered_ms > 0).then_some(kwh).into()
            }),
            (number("mean_power").in_unit("W"), |used| {
                hundredths(total(used).energy_mj as f64 / total(used).metered_ms as f64)
            }),
            (number("gpu_hours"), |used| hundredths(total(used).metered_ms as f64 / HOUR as f64)),
        ])
    }
}

fn cards(used: &[(u64, Usage)]) -> Value {
    BTreeSet::from_iter(used.iter().map(|(card, _)| card)).len().into()
}

fn total(used: &[(u64, Usage)]) -> Usage {
    let mut total = Usage::default();
    used.iter().for_each(|(_, usage)| total.add(usage));
    // The sum can be slightly negative, when the energy counter corrects the hour before.
    Usage { energy_mj: total.energy_mj.max(0), ..total }
}

/// What was never measured is unknown, not 0.
fn known(measured_ms: i64, number: f64) -> Value {
    if measured_ms > 0 { hundredths(number) } else { Value::Unknown }
}

fn hundredths(number: f64) -> Value {
    series::hundredths(number).into()
}
