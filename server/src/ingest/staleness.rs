//! Records in the ledger when nodes become stale, and fresh again.

use gpuinv_model::time::{self, SECOND};
use gpuinv_proto::v1::EventKind;

use crate::state::{
    Draft, Fleet, Moment, events,
    record::{Record, Stale},
    view::NodeView,
};

/// The grace period after an outage: longer than an agent waits between attempts to connect.
const GRACE: i64 = 15 * SECOND;

/// Whether a node is stale that the ledger still has as fresh.
pub(crate) fn has_unrecorded_stale_node(fleet: &Fleet, now_ms: i64) -> bool {
    fleet.views(now_ms).any(|node| node.stale && node.state.joined && !node.state.stale)
}

/// Records staleness at once, so that the node's GPUs are not available. Only the event may wait.
pub(crate) fn record_stale_nodes(draft: &mut Draft) {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    draft.revise(|draft| {
        for node in fleet.views(now_ms).filter(|node| node.stale && node.state.joined) {
            let excused = is_excused(node, &draft.moment);
            let is_news = !node.state.stale || node.state.excused && !excused;
            if !is_news {
                continue;
            }
            let heard_ms = node.live.map_or(0, |live| live.heard_ms);
            let since_ms = node.stale_since_ms().unwrap_or(heard_ms).min(now_ms);
            draft.put(since_ms, Record::Stale(Stale { node: node.name.to_owned(), excused }));
            if !excused {
                let last_tick = time::rfc3339(node.last_seen_ms().unwrap_or(heard_ms));
                let summary = format!("has not ticked since {last_tick}");
                draft.emit(events::node_event(EventKind::NodeStale, node.name, since_ms, summary));
            }
        }
    });
}

/// Whether the cause may be a server outage, or the node may be sending a backlog.
fn is_excused(node: NodeView, moment: &Moment) -> bool {
    let heard_ms = node.live.map_or(0, |live| live.heard_ms);
    let silent_ms = moment.now_ms - heard_ms;
    // Being heard is not enough, since all its ticks may be refused.
    let stored_ms = node.live.map_or(0, |live| live.stored_ms);
    let sends_backlog = Some(stored_ms) > node.stale_since_ms()
        && (0..GRACE).contains(&(moment.now_ms - stored_ms));
    // A clock jump is an outage of zero length, after which `silent_ms` means nothing.
    let has_leapt = moment.outages.last().is_some_and(|last| last.is_empty());
    let overdue_ms = if has_leapt { 0 } else { (silent_ms - node.stale_after_ms()).max(0) };
    let heard_since_outage = (0..moment.uptime_ms()).contains(&silent_ms);
    sends_backlog || !heard_since_outage && moment.excuses(overdue_ms, GRACE)
}

/// Records that a stale node is fresh again. That takes a recent tick; a backlog is not enough.
pub(crate) fn record_fresh(draft: &mut Draft, node: &str) {
    let now_ms = draft.now_ms;
    let view = draft.fleet().view(node, now_ms);
    let Some(view) = view.filter(|view| view.state.stale && !view.is_overdue(now_ms)) else {
        return;
    };
    let excused = view.state.excused;
    draft.remove(now_ms, Record::Stale(Stale { node: node.to_owned(), excused }));
    if !excused {
        draft.emit(events::node_event(
            EventKind::NodeFresh,
            node,
            now_ms,
            "ticks again".to_owned(),
        ));
    }
}
