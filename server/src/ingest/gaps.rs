//! Records the long gaps between a node's ticks, of which nothing is known.
//!
//! Staleness does not tell them: its records expire, a backlog may fill that time, and no server may have run.

use crate::{
    series::MAX_TICK_GAP,
    state::{
        Draft,
        record::{Gap, Record},
    },
};

/// Call it before the tick is logged.
pub(super) fn record_gap(draft: &mut Draft, name: &str, time_ms: i64) {
    let last_ms = draft.live().node(name).and_then(|live| live.last_seen_ms);
    let Some(length_ms) = last_ms.map(|last_ms| time_ms.saturating_sub(last_ms)) else { return };
    if (-MAX_TICK_GAP..=MAX_TICK_GAP).contains(&length_ms) {
        return;
    }
    let gap = || Record::Gap(Gap { node: name.to_owned() });
    if length_ms > 0 {
        let Some(node) = draft.fleet().view(name, time_ms) else { return };
        let since_ms = node.stale_since_ms().unwrap_or(time_ms);
        // As for usage, a node that always ticks so seldom has no gaps.
        let gaps_before = node.slots().filter_map(|slot| Some(node.derived(slot)?.last_gap_ms));
        if since_ms >= time_ms || length_ms / 2 <= gaps_before.max().unwrap_or(0) {
            return;
        }
        draft.revise(|draft| draft.put(since_ms, gap()));
    }
    // After a clock is set back, this ends the gap that its leap ahead had made.
    draft.revise(|draft| draft.remove(time_ms, gap()));
}
