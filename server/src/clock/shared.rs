//! Makes the servers of one store keep one time.
//!
//! The store names a time keeper, which writes its time with each commit. The others follow it, until one
//! has more nodes that agree with its own time, or the keeper stops writing.

use gpuinv_model::time::SECOND;

/// Each server commits at least once a second.
const KEEPER_TIMEOUT: i64 = 5 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TimeKeeper {
    /// 0 before the first commit.
    pub server: i64,
    /// How far the keeper's time is ahead of steady time.
    pub lead_ms: i64,
    /// How many of the keeper's nodes agree with its time.
    pub support: i64,
    /// Counts the keeper's commits, which shows that it is alive.
    pub commits: i64,
}

/// One server's state in the election of the time keeper. Times are by its boot clock.
pub(super) struct Follower {
    server: i64,
    /// The keeper as it was last read, and when that value was first read.
    seen: Option<(TimeKeeper, i64)>,
    /// The keeper's time as an offset, unless this server keeps its own.
    pub followed_ms: Option<i64>,
}

impl Default for Follower {
    fn default() -> Self {
        Self { server: fastrand::i64(1..), seen: None, followed_ms: None }
    }
}

impl Follower {
    /// Returns the keeper to store. `own` is this server's own lead, and how many nodes agree with it.
    pub(super) fn contest(
        &mut self,
        stored: TimeKeeper,
        (lead_ms, support): (i64, usize),
        steady_offset_ms: i64,
        boot_ms: i64,
    ) -> TimeKeeper {
        // A keeper that has not been seen to write may be this server before its restart.
        let has_written = self.seen.is_some_and(|(seen, _)| seen != stored);
        let (_, seen_ms) =
            *self.seen.insert(self.seen.filter(|_| !has_written).unwrap_or((stored, boot_ms)));
        let support = support as i64;
        if [0, self.server].contains(&stored.server)
            || support > stored.support
            || boot_ms - seen_ms >= KEEPER_TIMEOUT
        {
            self.followed_ms = None;
            let own =
                TimeKeeper { server: self.server, lead_ms, support, commits: stored.commits + 1 };
            self.seen = Some((own, boot_ms));
            return own;
        }
        if has_written {
            self.followed_ms = Some(steady_offset_ms + stored.lead_ms);
        }
        stored
    }
}
