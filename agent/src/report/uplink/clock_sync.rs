//! Measures this node's clocks against the server's.

use gpuinv_model::time::{MINUTE, SECOND};

use crate::report::spool::Offsets;

const MEASURE_INTERVAL_MS: i64 = 10 * MINUTE;
/// A slower answer does not show precisely enough when the server read its clock.
const MAX_ROUND_TRIP_MS: i64 = 500;
/// After this many slow answers in a row, batches are sent again before the next try.
const MAX_TRIES: u32 = 2;
const RETRY_AFTER_MS: i64 = 10 * SECOND;
/// An offset that is right within this tolerance is not changed, so that ticks stay evenly spaced.
const TOLERANCE_MS: i64 = 100;
const MAX_WALL_STEP_MS: u64 = 1000;

/// The measured offsets, and when to measure again. All times except the server's use the run's
/// clock.
#[derive(Default)]
pub(super) struct ClockSync {
    pub offsets: Offsets,
    /// The time of the next measurement. `None` means now.
    next_ms: Option<i64>,
    /// How far the wall clock was ahead of the run's at the last measurement.
    wall_step_ms: i64,
    slow_answers: u32,
}

impl ClockSync {
    /// Makes a measurement due. Each new connection calls this.
    pub(super) fn restart(&mut self) {
        self.next_ms = None;
        self.slow_answers = 0;
    }

    pub(super) fn is_due(&self, now_ms: i64, wall_step_ms: i64) -> bool {
        self.next_ms.is_none_or(|next_ms| now_ms >= next_ms)
            || wall_step_ms.abs_diff(self.wall_step_ms) > MAX_WALL_STEP_MS
    }

    /// Records that the server's clock showed `server_ms` between `asked_ms` and `answered_ms`.
    pub(super) fn record(
        &mut self,
        asked_ms: i64,
        server_ms: i64,
        answered_ms: i64,
        wall_step_ms: i64,
    ) {
        let round_trip_ms = answered_ms - asked_ms;
        let is_slow = round_trip_ms > MAX_ROUND_TRIP_MS;
        // Assume that a slow server read its clock just before it answered.
        let way_back_ms = if is_slow { 0 } else { round_trip_ms / 2 };
        let adjust = |offset: &mut i64, step_ms: i64| {
            let min_offset = server_ms.saturating_sub(answered_ms + step_ms);
            let possible = min_offset.saturating_sub(TOLERANCE_MS)
                ..=min_offset.saturating_add(round_trip_ms + TOLERANCE_MS);
            if !possible.contains(offset) {
                *offset = min_offset.saturating_add(way_back_ms);
            }
        };
        let old = self.offsets;
        adjust(&mut self.offsets.run_ms, 0);
        adjust(&mut self.offsets.wall_ms, wall_step_ms);
        self.wall_step_ms = wall_step_ms;
        self.slow_answers = if is_slow { self.slow_answers + 1 } else { 0 };
        self.next_ms = match self.slow_answers {
            0 => Some(answered_ms + MEASURE_INTERVAL_MS),
            1..MAX_TRIES => None,
            _ => Some(answered_ms + RETRY_AFTER_MS),
        };
        if self.next_ms.is_none() {
            self.offsets = old;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(clock_sync: &ClockSync) -> (i64, i64) {
        (clock_sync.offsets.run_ms, clock_sync.offsets.wall_ms)
    }

    #[test]
    fn a_step_of_the_wall_clock_makes_a_measurement_due() {
        let mut clock_sync = ClockSync::default();
        clock_sync.record(0, 60_010, 20, 0);
        assert_eq!(offsets(&clock_sync), (60_000, 60_000));
        assert_eq!(
            [0, 900, 1100, -1100].map(|ms| clock_sync.is_due(30, ms)),
            [false, false, true, true]
        );
        clock_sync.record(100, 60_130, 140, 60_000);
        assert_eq!(offsets(&clock_sync), (60_000, 10));
        assert!(!clock_sync.is_due(150, 60_000) && clock_sync.is_due(11 * MINUTE, 60_000));
    }

    #[test]
    fn a_slow_answer_is_not_believed_and_the_question_is_asked_again() {
        let mut clock_sync = ClockSync::default();
        clock_sync.record(0, 70_000, 10_000, 0);
        assert!(offsets(&clock_sync) == (0, 0) && clock_sync.is_due(10_000, 0));
        clock_sync.record(10_000, 70_001, 10_002, 0);
        assert_eq!(offsets(&clock_sync), (60_000, 60_000));
    }

    #[test]
    fn answers_that_stay_slow_hold_no_batch_back_and_spoil_no_offset() {
        for (ahead_ms, read_after_ms) in [(0, 0), (0, 10_000), (60_000, 10_000)] {
            let mut clock_sync = ClockSync::default();
            for asked_ms in [0, 10_000] {
                clock_sync.record(
                    asked_ms,
                    asked_ms + read_after_ms + ahead_ms,
                    asked_ms + 10_000,
                    0,
                );
            }
            assert_eq!(offsets(&clock_sync), (ahead_ms, ahead_ms));
            assert!(!clock_sync.is_due(20_000, 0) && clock_sync.is_due(30_000, 0));
        }
    }
}
