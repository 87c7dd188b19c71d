//! Chooses the timestamp of each report.

use gpuinv_model::time::millis;
use tokio::time::Instant;

/// A tick that starts this close to its due time gets that time, because even steps compress well.
const ON_TIME_MS: i64 = 25;

/// Timestamps strictly increase, even when a late tick starts at the next tick's due time.
pub(super) struct Timestamps {
    /// When the first tick started, and its timestamp.
    pub first: (Instant, i64),
    last_ms: i64,
}

impl Timestamps {
    pub(super) fn begin(now_ms: i64) -> Self {
        Self { first: (Instant::now(), now_ms), last_ms: now_ms }
    }

    pub(super) fn next_for_tick(&mut self, due: Instant, now_ms: i64) -> i64 {
        let due_ms = self.first.1 + millis(due - self.first.0);
        self.next(if (now_ms - due_ms).abs() <= ON_TIME_MS { due_ms } else { now_ms })
    }

    pub(super) fn next(&mut self, time_ms: i64) -> i64 {
        self.last_ms = time_ms.max(self.last_ms + 1);
        self.last_ms
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each tick is a pair of its due time and its start time, in ms after the first tick.
    fn stamped<const N: usize>(ticks: [(u64, i64); N]) -> [i64; N] {
        let mut timestamps = Timestamps::begin(0);
        ticks.map(|(due, began)| {
            timestamps.next_for_tick(timestamps.first.0 + Duration::from_millis(due), began)
        })
    }

    #[test]
    fn a_punctual_tick_has_its_due_time_and_a_late_one_the_present() {
        assert_eq!(stamped([(100, 102), (200, 225), (300, 326), (400, 399)]), [100, 200, 326, 400]);
    }

    #[test]
    fn a_tick_that_is_a_whole_interval_late_comes_before_the_next() {
        assert_eq!(stamped([(100, 200), (200, 201), (300, 301)]), [200, 201, 300]);
        assert_eq!(stamped([(100, 210), (200, 212), (300, 301)]), [210, 211, 300]);
    }

    #[test]
    fn reports_between_ticks_keep_their_order() {
        let mut timestamps = Timestamps::begin(0);
        assert_eq!([0, 110, 110].map(|now_ms| timestamps.next(now_ms)), [1, 110, 111]);
        assert_eq!(
            timestamps.next_for_tick(timestamps.first.0 + Duration::from_millis(100), 112),
            112
        );
    }
}
