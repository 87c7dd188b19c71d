//! How much cards were used in a period, weighted by time.

use std::ops::Range;

use gpuinv_model::{Metric, time::MINUTE};

use super::{NodeUsage, Sums, Usage};

/// A tick covers the time since the previous tick, up to this limit.
pub(crate) const MAX_TICK_GAP: i64 = 10 * MINUTE;
const MILLIJOULES_IN_KWH: f64 = 3.6e9;

pub(crate) fn kilowatt_hours(energy_mj: i64) -> f64 {
    (energy_mj as f64 / MILLIJOULES_IN_KWH * 1e6).round() / 1e6
}

pub(crate) fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}

impl Usage {
    /// The utilisation of a tick that stands for this long.
    pub(crate) fn from_tick(util: Option<i64>, sm_active: Option<i64>, length_ms: i64) -> Self {
        let weigh = |percent: Option<f64>| {
            let weight = |percent: f64| percent.clamp(0.0, 100.0) * length_ms as f64;
            percent.map_or((0, 0), |percent| (length_ms, weight(percent).round() as i64))
        };
        let util = util.map(|stored| Metric::Util.to_unit(stored));
        let sm_active = sm_active.map(|stored| Metric::SmActive.to_unit(stored));
        let (watched_ms, percent_ms) = weigh(util);
        let (sm_watched_ms, sm_percent_ms) = weigh(sm_active);
        let (overlap_ms, overlap_percent_ms) = weigh(sm_active.and(util));
        Self {
            watched_ms,
            percent_ms,
            sm_watched_ms,
            sm_percent_ms,
            overlap_ms,
            overlap_percent_ms,
            ..Self::default()
        }
    }

    /// The time for which `util` or `sm_active` is known.
    pub(crate) fn known_ms(self) -> i64 {
        self.watched_ms.saturating_sub(self.overlap_ms).saturating_add(self.sm_watched_ms)
    }

    /// That time, weighted by `sm_active` where it is known, and else by `util`.
    pub(crate) fn busy_ms(self) -> f64 {
        (self.percent_ms as f64 - self.overlap_percent_ms as f64 + self.sm_percent_ms as f64)
            / 100.0
    }

    /// `amount` times `part / whole`, where `whole` is above 0.
    pub(super) fn share(amount: i64, part: i64, whole: i64) -> i64 {
        (i128::from(amount) * i128::from(part) / i128::from(whole)) as i64
    }

    /// The part of this usage before `time_ms`, assuming that it is spread evenly over `period`.
    pub(crate) fn evenly_before(self, period: &Range<i64>, time_ms: i64) -> Self {
        if time_ms >= period.end {
            return self;
        }
        let (part, whole) = (time_ms.max(period.start) - period.start, period.end - period.start);
        self.combine(self, |amount, _| Self::share(amount, part, whole.max(1)))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }

    fn combine(self, other: Self, operation: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            watched_ms: operation(self.watched_ms, other.watched_ms),
            percent_ms: operation(self.percent_ms, other.percent_ms),
            metered_ms: operation(self.metered_ms, other.metered_ms),
            energy_mj: operation(self.energy_mj, other.energy_mj),
            sm_watched_ms: operation(self.sm_watched_ms, other.sm_watched_ms),
            sm_percent_ms: operation(self.sm_percent_ms, other.sm_percent_ms),
            overlap_ms: operation(self.overlap_ms, other.overlap_ms),
            overlap_percent_ms: operation(self.overlap_percent_ms, other.overlap_percent_ms),
        }
    }
}

impl Sums for Usage {
    fn add(&mut self, other: &Self) {
        *self = self.combine(*other, i64::saturating_add);
    }
}

impl Sums for NodeUsage {
    fn add(&mut self, other: &Self) {
        other
            .cards
            .iter()
            .for_each(|(&card, usage)| self.cards.entry(card).or_default().add(usage));
    }
}
