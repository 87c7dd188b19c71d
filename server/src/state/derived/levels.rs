//! Readings that count only once they have held.
//!
//! These types are stored in checkpoints. Tags are for ever: add new ones, and reuse none.

use gpuinv_model::time::{MINUTE, SECOND};
use prost::Message;

/// A condition is sustained once it has held this long, and in this many ticks.
pub(crate) const SUSTAINED: i64 = MINUTE;
const MIN_TICKS: u32 = 3;
/// Throttling flickers, so each sighting counts for this long.
const THROTTLE_LINGERS: i64 = 30 * SECOND;

/// A value, and since when it has been that.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Since {
    #[prost(int64, tag = "1")]
    pub value: i64,
    #[prost(int64, tag = "2")]
    pub since_ms: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Level {
    #[prost(message, optional, tag = "1")]
    pub steady: Option<Since>,
    #[prost(message, optional, tag = "2")]
    current: Option<Since>,
    #[prost(uint32, tag = "3")]
    ticks: u32,
    /// The highest that it has been.
    #[prost(int64, tag = "4")]
    pub best: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Throttle {
    #[prost(message, required, tag = "1")]
    level: Level,
    #[prost(int64, optional, tag = "2")]
    seen_ms: Option<i64>,
}

impl Level {
    /// One reading proves that a link can do this much, and so is not stuck below it.
    pub(crate) fn reach(&mut self, value: i64) {
        self.best = self.best.max(value);
        self.steady.take_if(|steady| steady.value < value);
    }

    /// What has held so far does not count towards what comes.
    pub(crate) fn interrupt(&mut self) {
        (self.current, self.ticks) = (None, 0);
    }

    pub(crate) fn note(&mut self, time_ms: i64, value: i64, hold_ms: i64) {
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
    pub(crate) fn note(&mut self, time_ms: i64, throttled: bool) {
        self.seen_ms = throttled.then_some(time_ms).or(self.seen_ms);
        let lingers = self
            .seen_ms
            .is_some_and(|seen_ms| (0..=THROTTLE_LINGERS).contains(&(time_ms - seen_ms)));
        self.level.note(time_ms, lingers.into(), SUSTAINED);
    }

    /// Since when, if it is sustained.
    pub(crate) fn since_ms(&self) -> Option<i64> {
        self.level.steady.filter(|steady| steady.value == 1).map(|steady| steady.since_ms)
    }
}
