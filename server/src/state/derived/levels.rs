//! Debouncing: a reading counts only once it has held for a while.

use gpuinv_model::time::{MINUTE, SECOND};

use crate::state::stored::{Level, Since, Throttle};

/// A condition is sustained once it has held this long, and in this many ticks.
pub(crate) const SUSTAINED: i64 = MINUTE;
const MIN_TICKS: u32 = 3;
/// Throttling turns on and off quickly, so each throttled tick counts for this long.
const THROTTLE_HOLD: i64 = 30 * SECOND;

impl Level {
    /// Records that a link reached this value, which proves that it is not stuck below it.
    pub(super) fn reach(&mut self, value: i64) {
        self.best = self.best.max(value);
        self.steady.take_if(|steady| steady.value < value);
    }

    /// Restarts the wait for the current value to become steady.
    pub(super) fn interrupt(&mut self) {
        (self.current, self.ticks) = (None, 0);
    }

    pub(super) fn note(&mut self, time_ms: i64, value: i64, hold_ms: i64) {
        if self.current.take_if(|current| current.value != value).is_some() {
            self.ticks = 0;
        }
        let current = *self.current.get_or_insert(Since { value, since_ms: time_ms });
        self.ticks = self.ticks.saturating_add(1);
        let held = self.ticks >= MIN_TICKS && time_ms - current.since_ms >= hold_ms;
        if held && self.steady.is_none_or(|steady| steady.value != value) {
            self.steady = Some(current);
        }
    }
}

impl Throttle {
    pub(super) fn note(&mut self, time_ms: i64, throttled: bool) {
        if throttled {
            self.seen_ms = Some(time_ms);
        }
        let lingers =
            self.seen_ms.is_some_and(|seen_ms| (0..=THROTTLE_HOLD).contains(&(time_ms - seen_ms)));
        self.level.note(time_ms, lingers.into(), SUSTAINED);
    }

    /// Whether the GPU is throttled now, however briefly.
    pub(crate) fn is_on(&self) -> bool {
        self.level.current.is_some_and(|current| current.value == 1)
    }

    /// Since when the GPU has been throttled, if that is sustained.
    pub(crate) fn since_ms(&self) -> Option<i64> {
        self.level.steady.filter(|steady| steady.value == 1).map(|steady| steady.since_ms)
    }
}
