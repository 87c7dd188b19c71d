//! Records the gaps between a node's ticks that made it stale. Nothing is known of them.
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
    let Some(live) = draft.live().node(name) else { return };
    let Some(length_ms) = live.last_seen_ms.map(|ms| time_ms.saturating_sub(ms)) else { return };
    // As for usage, a node that always ticks so seldom has no gaps.
    let usual_ms = live.derived.first().map_or(0, |derived| derived.last_gap_ms);
    if (-MAX_TICK_GAP..=usual_ms.saturating_mul(2)).contains(&length_ms) {
        return;
    }
    let gap = || Record::Gap(Gap { node: name.to_owned() });
    if length_ms > 0 {
        let Some(node) = draft.fleet().view(name, time_ms) else { return };
        let since_ms = node.stale_since_ms().unwrap_or(time_ms);
        if since_ms >= time_ms {
            return;
        }
        draft.revise(|draft| draft.put(since_ms, gap()));
    }
    // After a clock is set back, this ends the gap that its leap ahead had made.
    draft.revise(|draft| draft.remove(time_ms, gap()));
}
