//! What becomes due as time passes.

use gpuinv_model::time::{HOUR, MINUTE};

use crate::{
    ingest::{location, staleness},
    ops::{cordons, expiry, rename},
    state::Draft,
};

/// A node that ticks has sealed its block by then. This is for one that has stopped.
const SEAL_AFTER: i64 = HOUR + 5 * MINUTE;
/// Keeps one round from holding up the agents.
const MAX_SEALS: usize = 200;

pub(crate) fn run(draft: &mut Draft) {
    staleness::record_stale_nodes(draft);
    location::drop_departed(draft);
    rename::adopt_declarations(draft);
    expiry::expire(draft);
    cordons::expire(draft);
    let (live, now_ms) = (draft.live().clone(), draft.now_ms);
    let overdue = live.nodes().filter(|(_, node)| {
        node.unsealed.is_some_and(|first| (now_ms - first.time_ms).abs() > SEAL_AFTER)
    });
    overdue.take(MAX_SEALS).for_each(|(name, _)| draft.seal(name));
    // A store from an earlier version holds the live state of each node that it has retired.
    let ledger = draft.ledger().clone();
    let retired =
        live.nodes().filter(|(name, node)| !node.is_released() && ledger.node(name).is_none());
    retired.take(MAX_SEALS).for_each(|(name, _)| draft.release(name));
}
