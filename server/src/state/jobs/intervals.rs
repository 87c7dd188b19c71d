//! When within an hour a job held a card.
//!
//! A report spreads a share's time evenly over its interval. So a new interval begins whenever the
//! card's holders change, and with them the job's part of it.

use std::ops::Range;

use gpuinv_model::time::{HOUR, SECOND};

use super::{CardShare, Share};

/// For one job, card and hour. The last one takes all that follows.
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

    /// Adds it to the right one of a job's earlier shares of this card and hour. Returns false if it
    /// must be kept as a new interval.
    pub(super) fn merge_into<'a>(&self, earlier: impl Iterator<Item = &'a mut Self>) -> bool {
        let (mut count, mut nearest) = (0, None);
        for old in earlier {
            count += 1;
            if nearest.is_none() || old.before_s <= self.before_s {
                nearest = Some(old);
            }
        }
        let Some(old) = nearest else { return false };
        // Two MIG devices of one job are held at the same time.
        let overlaps = i64::from(self.before_s) + i64::from(old.after_s) < HOUR / SECOND;
        if self.follows_change && !overlaps && count < MAX_INTERVALS {
            return false;
        }
        old.share += self.share;
        // A correction of energy holds no time, and may cover several intervals.
        if self.share.held_ms > 0 {
            old.before_s = old.before_s.min(self.before_s);
            old.after_s = old.after_s.min(self.after_s);
        }
        true
    }
}
