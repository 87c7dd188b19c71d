//! Seals the open blocks of nodes that have stopped reporting, and frees the live state of retired nodes.

use gpuinv_model::time::{HOUR, MINUTE};

use crate::state::Draft;

/// A node that ticks seals its own block before it is this old.
const SEAL_AFTER: i64 = HOUR + 5 * MINUTE;
/// Keeps one run from delaying the agents' commits.
const MAX_SEALS: usize = 200;

pub(super) fn run(draft: &mut Draft) {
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
