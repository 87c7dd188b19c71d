//! Divides an hour's usage at any time within that hour.
//!
//! The totals come from the hour's row, and the samples only give the proportions. So the parts of
//! an hour always add up to its row.

use std::{collections::BTreeMap, ops::Range};

use gpuinv_model::Metric;

use super::{MAX_TICK_GAP, Samples, Series, Sums, Usage};

/// Samples that cover less of the measured time, as when some have expired, are not used.
const MIN_COVERED_PERCENT: i64 = 90;

/// The samples of one node around one hour.
pub(crate) struct Divider {
    /// For the current hour, the range ends now.
    hour: Range<i64>,
    ticks_by_card: BTreeMap<u64, Vec<Tick>>,
}

#[derive(Clone)]
struct Tick {
    time_ms: i64,
    util: Option<i64>,
    sm_active: Option<i64>,
    power_mw: Option<i64>,
}

impl Divider {
    pub(crate) const METRICS: [Metric; 3] = [Metric::Util, Metric::SmActive, Metric::Power];

    pub(crate) fn new(hour: Range<i64>) -> Self {
        Self { hour, ticks_by_card: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, samples: &Samples) {
        let (metrics, wanted) = (&samples.layout.metrics, self.hour.start - MAX_TICK_GAP..);
        for (gpu, slot_card) in samples.layout.gpus.iter().enumerate() {
            let [util, sm_active, power] = Self::METRICS.map(|metric| {
                let at = metrics.iter().position(|&id| id == metric.id())?;
                samples.series.get(gpu * metrics.len() + at)
            });
            let tick = |(at, &time_ms): (usize, &i64)| {
                let value = |series: Option<&Series>| series?.get(at);
                Tick {
                    time_ms,
                    util: value(util),
                    sm_active: value(sm_active),
                    power_mw: value(power),
                }
            };
            let times = samples.times_ms.iter().enumerate();
            let times = times.filter(|(_, time)| wanted.contains(time) && **time < self.hour.end);
            self.ticks_by_card.entry(slot_card.card).or_default().extend(times.map(tick));
        }
    }

    /// Returns a function that gives how much of a card's `total` was used before a time.
    pub(crate) fn divide(&self, card: u64, total: Usage) -> impl Fn(i64) -> Usage + use<> {
        let sums =
            running_sums(self.ticks_by_card.get(&card).cloned().unwrap_or_default(), &self.hour);
        let whole = sums.last().map(|(_, sum)| *sum).unwrap_or_default();
        let covers = |part: i64, all: i64| part >= all / 100 * MIN_COVERED_PERCENT;
        let use_is_covered = covers(whole.watched_ms, total.watched_ms);
        let sm_is_covered = covers(whole.sm_watched_ms, total.sm_watched_ms);
        let energy_is_covered = covers(whole.metered_ms, total.metered_ms);
        let hour = self.hour.clone();
        move |time_ms| {
            let evenly = total.evenly_before(&hour, time_ms);
            if time_ms <= hour.start || time_ms >= hour.end {
                return evenly;
            }
            let part = interpolate(&sums, time_ms);
            let share = |is_covered: bool, of: fn(&Usage) -> i64| match of(&whole) {
                1.. if is_covered => Usage::share(of(&total), of(&part), of(&whole)),
                _ => of(&evenly),
            };
            Usage {
                watched_ms: share(use_is_covered, |usage| usage.watched_ms),
                percent_ms: share(use_is_covered, |usage| usage.percent_ms),
                metered_ms: share(energy_is_covered, |usage| usage.metered_ms),
                energy_mj: share(energy_is_covered, |usage| usage.energy_mj),
                sm_watched_ms: share(sm_is_covered, |usage| usage.sm_watched_ms),
                sm_percent_ms: share(sm_is_covered, |usage| usage.sm_percent_ms),
                overlap_ms: share(sm_is_covered, |usage| usage.overlap_ms),
                overlap_percent_ms: share(sm_is_covered, |usage| usage.overlap_percent_ms),
            }
        }
    }
}

/// The time of each tick, with the weight of the hour's ticks up to it.
fn running_sums(mut ticks: Vec<Tick>, hour: &Range<i64>) -> Vec<(i64, Usage)> {
    ticks.sort_by_key(|tick| tick.time_ms);
    // For a card with only an energy counter, assume constant power while it ticks.
    let constant_mw = ticks.iter().all(|tick| tick.power_mw.is_none()).then_some(1);
    let (mut sum, mut last_ms) = (Usage::default(), None);
    let with_sum = |tick: Tick| {
        let gap_ms = tick.time_ms - last_ms.replace(tick.time_ms).unwrap_or(tick.time_ms);
        let length_ms =
            if gap_ms <= MAX_TICK_GAP && tick.time_ms >= hour.start { gap_ms } else { 0 };
        let weigh = |value: i64| (length_ms, value.max(0).saturating_mul(length_ms));
        let (metered_ms, energy_mj) = tick.power_mw.or(constant_mw).map(weigh).unwrap_or_default();
        sum.add(&Usage {
            metered_ms,
            energy_mj,
            ..Usage::from_tick(tick.util, tick.sm_active, length_ms)
        });
        (tick.time_ms, sum)
    };
    ticks.into_iter().map(with_sum).collect()
}

/// A tick's weight is spread over the time since the tick before.
fn interpolate(sums: &[(i64, Usage)], time_ms: i64) -> Usage {
    let (past, coming) = sums.split_at(sums.partition_point(|(tick_ms, _)| *tick_ms <= time_ms));
    let Some(&(last_ms, mut sum)) = past.last() else { return Usage::default() };
    if let Some(&(next_ms, next)) = coming.first() {
        sum.add(&next.minus(sum).evenly_before(&(last_ms..next_ms), time_ms));
    }
    sum
}
