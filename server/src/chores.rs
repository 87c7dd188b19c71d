//! What becomes due as time passes.

use gpuinv_model::time::{HOUR, MINUTE};

use crate::{
    fleet::{Draft, presence},
    orders::{cordons, expiry},
};

/// A node that ticks has sealed its block by then. This is for one that has stopped.
const SEAL_AFTER: i64 = HOUR + 5 * MINUTE;
/// Keeps one round from holding up the agents.
const MOST_SEALS: usize = 200;

/// `up_since_ms` is when the last outage of the server or its database ended.
pub(crate) fn run(draft: &mut Draft, up_since_ms: i64) {
    presence::notice_silences(draft, up_since_ms);
    expiry::expire(draft, up_since_ms);
    cordons::expire(draft);
    let (live, now_ms) = (draft.live().clone(), draft.now_ms);
    let overdue = live
        .nodes()
        .filter(|(_, node)| node.unsealed.is_some_and(|first| now_ms - first.time_ms > SEAL_AFTER));
    overdue.take(MOST_SEALS).for_each(|(name, _)| draft.seal(name));
}
