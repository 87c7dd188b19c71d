//! The present as the rules see it: what has really come due, and what an outage excuses.

use std::ops::Range;

use gpuinv_model::time::HOUR;

#[derive(Clone, Debug)]
pub(crate) struct Moment {
    /// The server's time. It dates things, and may be wrong for a while.
    pub now_ms: i64,
    /// Advances only as time really passes, and only while a server runs.
    pub steady_ms: i64,
    /// It is surely this late.
    pub proven_ms: i64,
    /// When the server could hear nobody, oldest first, with now as 0.
    pub outages: Vec<Range<i64>>,
}

/// When something ends by itself.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    /// By the server's time.
    pub expires_ms: i64,
    /// [`Moment::clock_lead_ms`] when it was set.
    pub clock_lead_ms: i64,
}

/// A clock that has always been right, and a server that has always been up.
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

    /// For how long the deadline has surely been over. Negative until then.
    pub(crate) fn overdue_ms(&self, deadline: Deadline) -> i64 {
        let by_steady_time = self.steady_ms - (deadline.expires_ms - deadline.clock_lead_ms);
        // A right clock is never behind steady time, so that date cannot be trusted.
        if deadline.clock_lead_ms < -HOUR {
            return by_steady_time;
        }
        by_steady_time.max(self.proven_ms - deadline.expires_ms)
    }

    /// How long ago the last outage ended.
    pub(crate) fn uptime_ms(&self) -> i64 {
        self.outages.last().map_or(i64::MAX, |outage| -outage.end)
    }

    /// Whether something that is overdue still has its grace after an outage. Further outages pause the
    /// grace, and do not renew it.
    pub(crate) fn excuses(&self, overdue_ms: i64, grace_ms: i64) -> bool {
        let since_due = |outage: &Range<i64>| (outage.end - outage.start.max(-overdue_ms)).max(0);
        let up_ms = overdue_ms - self.outages.iter().map(since_due).sum::<i64>();
        self.uptime_ms() < grace_ms && up_ms < grace_ms
    }
}
