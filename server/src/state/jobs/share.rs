//! The arithmetic of shares.

use std::{
    iter::Sum,
    ops::{Add, AddAssign, Sub},
};

use gpuinv_model::{fields::JobUsage, time::HOUR};

use super::Share;
use crate::series::{Usage, hundredths, kilowatt_hours};

impl Share {
    /// All of a card's usage, in a time of this length.
    pub(crate) fn from_usage(usage: &Usage, held_ms: i64) -> Self {
        Self {
            held_ms,
            util_unknown_ms: held_ms.saturating_sub(usage.watched_ms),
            util_percent_ms: usage.percent_ms,
            sm_unknown_ms: held_ms.saturating_sub(usage.sm_watched_ms),
            sm_percent_ms: usage.sm_percent_ms,
            unmetered_ms: held_ms.saturating_sub(usage.metered_ms),
            energy_mj: usage.energy_mj,
            idle_ms: 0,
        }
    }

    /// All of a card's usage, in the time for which anything was measured.
    pub(crate) fn whole(usage: &Usage) -> Self {
        Self::from_usage(usage, usage.known_ms().max(usage.metered_ms))
    }

    pub(crate) fn scaled(self, factor: f64) -> Self {
        if factor == 1.0 {
            return self;
        }
        self.combine(self, |amount, _| (amount as f64 * factor).round() as i64)
    }

    fn combine(self, other: Self, operation: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            held_ms: operation(self.held_ms, other.held_ms),
            util_unknown_ms: operation(self.util_unknown_ms, other.util_unknown_ms),
            util_percent_ms: operation(self.util_percent_ms, other.util_percent_ms),
            sm_unknown_ms: operation(self.sm_unknown_ms, other.sm_unknown_ms),
            sm_percent_ms: operation(self.sm_percent_ms, other.sm_percent_ms),
            unmetered_ms: operation(self.unmetered_ms, other.unmetered_ms),
            energy_mj: operation(self.energy_mj, other.energy_mj),
            idle_ms: operation(self.idle_ms, other.idle_ms),
        }
    }

    /// The figures that people see.
    pub(crate) fn usage(self) -> JobUsage {
        // Rounding can leave a few milliseconds of what was never measured.
        let known_ms = |unknown_ms: i64| {
            let known_ms = self.held_ms.saturating_sub(unknown_ms);
            (known_ms > self.held_ms.max(0) / 10_000).then_some(known_ms as f64)
        };
        let mean = |percent_ms: i64, unknown_ms| {
            Some(hundredths((percent_ms as f64 / known_ms(unknown_ms)?).clamp(0.0, 100.0)))
        };
        let hours = |length_ms: i64| (length_ms.max(0) as f64 / HOUR as f64 * 1e4).round() / 1e4;
        let util = mean(self.util_percent_ms, self.util_unknown_ms);
        let sm_active = mean(self.sm_percent_ms, self.sm_unknown_ms);
        let is_metered = known_ms(self.unmetered_ms).is_some() || self.energy_mj > 0;
        JobUsage {
            gpu_hours: hours(self.held_ms),
            util,
            sm_active,
            energy_kwh: is_metered.then(|| kilowatt_hours(self.energy_mj.max(0))),
            idle_hours: (util.or(sm_active).is_some() || self.idle_ms > 0)
                .then(|| hours(self.idle_ms)),
        }
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Share {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), Add::add)
    }
}
