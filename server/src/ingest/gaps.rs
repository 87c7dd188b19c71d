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
    let Some(node) = draft.fleet().view(name, time_ms) else { return };
    let Some((live, last_ms)) = node.live.zip(node.last_seen_ms()) else { return };
    let (length_ms, stale_after_ms) = (time_ms.saturating_sub(last_ms), node.stale_after_ms());
    // A simulated past has far fewer ticks than its interval says.
    let usual = live.derived.first().filter(|_| node.state.facts.simulated);
    let usual_ms = usual.map_or(0, |derived| derived.last_gap_ms.saturating_mul(2));
    if (-MAX_TICK_GAP..=stale_after_ms.max(usual_ms)).contains(&length_ms) {
        return;
    }
    let gap = || Record::Gap(Gap { node: name.to_owned() });
    if length_ms > 0 {
        draft.revise(|draft| draft.put(last_ms + stale_after_ms, gap()));
    }
    // After a clock is set back, this ends the gap that its leap ahead had made.
    draft.revise(|draft| draft.remove(time_ms, gap()));
}
