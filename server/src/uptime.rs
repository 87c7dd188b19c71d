//! Since when the server has been able to hear, so that it holds no silence of its own against others.
//!
//! It goes by the wall clock, as leases and staleness do, so a leap of that clock is an outage too.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpuinv_model::time::{self, SECOND, now_ms};
use tokio::time::sleep;
use tracing::warn;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A process that stands still for this long, or waits this long for its database, has had an outage.
pub(crate) const SHORTEST_STALL: i64 = 3 * SECOND;

pub(crate) struct Uptime(Mutex<Stretch>);

/// A time without an outage.
struct Stretch {
    since_ms: i64,
    until_ms: i64,
}

impl Uptime {
    fn new(now_ms: i64) -> Self {
        Self(Mutex::new(Stretch { since_ms: now_ms, until_ms: now_ms }))
    }

    /// The watch has a task of its own, so that only a standstill leaves a gap, and no long chore.
    pub(crate) fn watch() -> Arc<Self> {
        let uptime = Arc::new(Self::new(now_ms()));
        let while_wanted = Arc::downgrade(&uptime);
        tokio::spawn(async move {
            while let Some(uptime) = while_wanted.upgrade() {
                uptime.since_ms(now_ms());
                sleep(LOOK_EVERY).await;
            }
        });
        uptime
    }

    pub(crate) fn note_outage(&self, now_ms: i64) {
        self.stretch().since_ms = now_ms;
    }

    /// It looks for itself, since after a standstill the caller may well run before the watch does.
    pub(crate) fn since_ms(&self, now_ms: i64) -> i64 {
        let mut stretch = self.stretch();
        let gap_ms = now_ms - stretch.until_ms;
        if gap_ms >= SHORTEST_STALL {
            warn!("the server stood still for {}, or its clock leapt", time::rounded(gap_ms));
            stretch.since_ms = now_ms;
        }
        // A clock that is set back must not make the grace last until it has caught up.
        *stretch = Stretch { since_ms: stretch.since_ms.min(now_ms), until_ms: now_ms };
        stretch.since_ms
    }

    fn stretch(&self) -> MutexGuard<'_, Stretch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up_since<const N: usize>(looks: [i64; N]) -> [i64; N] {
        let uptime = Uptime::new(0);
        looks.map(|seconds| uptime.since_ms(seconds * SECOND) / SECOND)
    }

    #[test]
    fn only_a_long_gap_starts_the_count_again() {
        assert_eq!(up_since([1, 3, 5, 8, 9]), [0, 0, 0, 8, 8]);
    }

    #[test]
    fn a_clock_that_is_put_right_counts_from_then() {
        assert_eq!(up_since([1, 3600, 3601, 4, 5, 6]), [0, 3600, 3600, 4, 4, 4]);
    }
}
