//! The server's own outages, by the boot clock. Nodes and lease holders get a grace period after one.

use std::{collections::VecDeque, ops::Range};

use gpuinv_model::time::{self, SECOND};
use tracing::warn;

/// A process that stands still for this long, or waits this long for its database, has had an outage.
pub(crate) const MIN_STALL: i64 = 3 * SECOND;
/// Forgetting an older outage only shortens a grace period.
const MAX_OUTAGES: usize = 64;

pub(super) struct Outages {
    /// Oldest first, and none overlaps another.
    ranges: VecDeque<Range<i64>>,
    last_running_ms: i64,
}

impl Outages {
    /// All the time before the start is an outage.
    pub(super) fn since_start(boot_ms: i64) -> Self {
        Self { ranges: std::iter::once(i64::MIN / 2..boot_ms).collect(), last_running_ms: boot_ms }
    }

    /// Adds an outage, which must end at the present time.
    pub(super) fn note(&mut self, mut outage: Range<i64>) {
        while let Some(last) = self.ranges.pop_back_if(|last| last.end >= outage.start) {
            outage.start = outage.start.min(last.start);
        }
        if self.ranges.len() == MAX_OUTAGES {
            self.ranges.pop_front();
        }
        self.ranges.push_back(outage);
    }

    pub(super) fn note_running(&mut self, boot_ms: i64) {
        let last_ms = std::mem::replace(&mut self.last_running_ms, boot_ms);
        if boot_ms - last_ms >= MIN_STALL {
            warn!("the server stood still for {}", time::rounded(boot_ms - last_ms));
            self.note(last_ms..boot_ms);
        }
    }

    /// The outages, with times relative to `boot_ms`.
    pub(super) fn before(&self, boot_ms: i64) -> Vec<Range<i64>> {
        self.ranges.iter().map(|outage| outage.start - boot_ms..outage.end - boot_ms).collect()
    }
}
