//! When within an hour a job held a card.
//!
//! A report spreads a share's time evenly over its interval. So a new interval begins after a pause,
//! and whenever the job's part of the card changes.

use std::ops::Range;

use gpuinv_model::time::{HOUR, SECOND};

use super::{CardShare, Share};

/// For one job, card and hour. Further shares join the nearest.
pub(crate) const MAX_INTERVALS: usize = 16;

impl CardShare {
    pub(super) fn new(card: u64, share: Share, hour_ms: i64, held: &Range<i64>) -> Self {
        let second =
            |time_ms: i64| ((time_ms - hour_ms).clamp(-HOUR, HOUR) + SECOND / 2).div_euclid(SECOND);
        let (before_s, after_s) = (second(held.start), HOUR / SECOND - second(held.end));
        let (before_s, after_s) = (before_s as i32, after_s as i32);
        Self { card, share, before_s, after_s, follows_change: false }
    }

    /// Never empty, and begins before its hour ends.
    pub(crate) fn period(&self, hour_ms: i64) -> Range<i64> {
        let start_ms = hour_ms + (i64::from(self.before_s) * SECOND).min(HOUR - 1);
        start_ms..(hour_ms + HOUR - i64::from(self.after_s) * SECOND).max(start_ms + 1)
    }

    /// Gives it the one interval that all shares of a day have, so that they merge.
    pub(super) fn clear_interval(&mut self) {
        *self = Self::new(self.card, self.share, 0, &(0..0));
    }

    /// Adds it to the one that it continues, among a job's earlier shares of this card and hour.
    /// Returns false if it must be kept as a new interval.
    pub(super) fn merge_into<'a>(&self, earlier: impl Iterator<Item = &'a mut Self>) -> bool {
        // A correction of energy holds no time, and belongs to the interval with which it ends.
        let is_correction = self.share.held_ms == 0;
        let wanted_s = if is_correction { self.end_s() } else { i64::from(self.before_s) };
        let mut count = 0;
        let nearest =
            earlier.inspect(|_| count += 1).min_by_key(|old| old.end_s().abs_diff(wanted_s));
        let Some(old) = nearest else { return false };
        let continues = !self.follows_change && (is_correction || old.end_s() == wanted_s);
        if !continues && count < MAX_INTERVALS {
            return false;
        }
        old.share += self.share;
        if !is_correction {
            old.before_s = old.before_s.min(self.before_s);
            old.after_s = old.after_s.min(self.after_s);
        }
        true
    }

    fn end_s(&self) -> i64 {
        HOUR / SECOND - i64::from(self.after_s)
    }
}
