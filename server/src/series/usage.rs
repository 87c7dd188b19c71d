//! How much cards were used in a period, weighted by time.

use std::ops::Range;

use gpuinv_model::time::MINUTE;

use super::{NodeUsage, Sums, Usage};

/// A tick covers the time since the previous tick, up to this limit.
pub(crate) const MAX_TICK_GAP: i64 = 10 * MINUTE;

impl Usage {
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
