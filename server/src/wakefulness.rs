//! Notices that the process stood still, as on a suspended or swapping machine, which is an outage too.
//!
//! It goes by the wall clock, as leases and staleness do, so a leap of that clock counts as well.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use gpuinv_model::time::{self, SECOND, now_ms};
use tokio::time::sleep;
use tracing::warn;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_STANDSTILL: i64 = 3 * SECOND;

pub(crate) struct Wakefulness(Mutex<Stretch>);

/// A time without a standstill.
struct Stretch {
    since_ms: i64,
    until_ms: i64,
}

impl Wakefulness {
    fn new(now_ms: i64) -> Self {
        Self(Mutex::new(Stretch { since_ms: now_ms, until_ms: now_ms }))
    }

    /// The watch has a task of its own, so that a long chore leaves no gap.
    pub(crate) fn watch() -> Arc<Self> {
        let wakefulness = Arc::new(Self::new(now_ms()));
        let while_wanted = Arc::downgrade(&wakefulness);
        tokio::spawn(async move {
            while let Some(wakefulness) = while_wanted.upgrade() {
                wakefulness.awake_since_ms(now_ms());
                sleep(LOOK_EVERY).await;
            }
        });
        wakefulness
    }

    /// It looks for itself, since after a standstill the caller may well run before the watch does.
    pub(crate) fn awake_since_ms(&self, now_ms: i64) -> i64 {
        let mut stretch = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let gap_ms = now_ms - stretch.until_ms;
        if gap_ms >= SHORTEST_STANDSTILL {
            warn!("the server stood still for {}, or its clock leapt", time::rounded(gap_ms));
            stretch.since_ms = now_ms;
        }
        stretch.until_ms = now_ms;
        stretch.since_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_gap_starts_the_count_again() {
        let wakefulness = Wakefulness::new(0);
        let since = [1, 3, 5, 8, 9].map(|seconds| wakefulness.awake_since_ms(seconds * SECOND));
        assert_eq!(since, [0, 0, 0, 8 * SECOND, 8 * SECOND]);
    }
}
