//! The current time as the rules see it: which deadlines have passed, and what an outage excuses.

use std::ops::Range;

use gpuinv_model::time::{HOUR, SECOND};

/// How far ahead a correct time can be, because clock offsets are measured with some error.
pub(crate) const MAX_CLOCK_SPREAD: i64 = 3 * SECOND;

#[derive(Clone, Debug)]
pub(crate) struct Moment {
    /// The server's clock, for timestamps. It may be wrong for a while.
    pub now_ms: i64,
    /// Steady time: it never jumps, and advances only while a server runs.
    pub steady_ms: i64,
    /// A lower bound of the true time.
    pub proven_ms: i64,
    /// The periods in which the server could receive nothing, oldest first, relative to now.
    pub outages: Vec<Range<i64>>,
}

/// When a lease or a cordon expires.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    /// The expiry, by the server's clock.
    pub expires_ms: i64,
    /// The value of [`Moment::clock_lead_ms`] when the deadline was set.
    pub clock_lead_ms: i64,
}

/// A moment with a clock that has always been right, and no outages.
impl From<i64> for Moment {
    fn from(now_ms: i64) -> Self {
        Self { now_ms, steady_ms: now_ms, proven_ms: now_ms, outages: Vec::new() }
    }
}

impl Moment {
    /// How far the server's time is ahead of steady time.
    pub(crate) fn clock_lead_ms(&self) -> i64 {
        self.now_ms - self.steady_ms
    }

    /// How long ago the deadline certainly passed. Negative before that.
    pub(crate) fn overdue_ms(&self, deadline: Deadline) -> i64 {
        let by_steady_time = self.steady_ms - (deadline.expires_ms - deadline.clock_lead_ms);
        // A correct clock is never behind steady time, so this expiry cannot be trusted.
        if deadline.clock_lead_ms < -HOUR {
            return by_steady_time;
        }
        by_steady_time.max(self.proven_ms - deadline.expires_ms)
    }

    /// How long ago the last outage ended.
    pub(crate) fn uptime_ms(&self) -> i64 {
        self.outages.last().map_or(i64::MAX, |outage| -outage.end)
    }

    /// Whether an overdue deadline is still within the grace period after an outage. Further
    /// outages pause that period, and do not restart it.
    pub(crate) fn excuses(&self, overdue_ms: i64, grace_ms: i64) -> bool {
        let since_due = |outage: &Range<i64>| (outage.end - outage.start.max(-overdue_ms)).max(0);
        let up_ms = overdue_ms - self.outages.iter().map(since_due).sum::<i64>();
        self.uptime_ms() < grace_ms && up_ms < grace_ms
    }
}
