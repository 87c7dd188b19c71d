//! Nodes going stale and fresh, as the ledger has it.

use gpuinv_model::time::{self, SECOND};
use gpuinv_proto::v1::EventKind;

use super::{
    Draft, changes,
    record::{Record, Silence},
    view::NodeView,
};

/// Longer than an agent waits between two tries to connect.
const GRACE: i64 = 15 * SECOND;

pub(crate) fn notice_silences(draft: &mut Draft, up_since_ms: i64) {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let silent = |node: &NodeView| node.stale && node.state.joined && !node.state.stale;
    for node in fleet.views(now_ms).filter(silent) {
        let heard_ms = node.live.map_or(0, |live| live.heard_ms);
        let since_ms = node.stale_since_ms().unwrap_or(heard_ms);
        // The silence may be the server's own, or the node may be sending a backlog.
        let excused = heard_ms < up_since_ms || heard_ms > since_ms;
        if excused && now_ms < heard_ms.max(up_since_ms) + GRACE {
            continue;
        }
        let summary = format!(
            "has not ticked since {}",
            time::rfc3339(node.last_seen_ms().unwrap_or(heard_ms))
        );
        draft.revise(|draft| {
            draft.put(since_ms, Record::Silence(Silence { node: node.name.to_owned() }));
            draft.emit(changes::node_event(EventKind::NodeStale, node.name, since_ms, summary));
        });
    }
}

/// A backlog does not end a silence; a tick that is young does.
pub(super) fn end_silence(draft: &mut Draft, node: &str) {
    let now_ms = draft.now_ms;
    if draft
        .fleet()
        .view(node, now_ms)
        .is_some_and(|view| view.state.stale && !view.is_overdue(now_ms))
    {
        draft.remove(now_ms, Record::Silence(Silence { node: node.to_owned() }));
        draft.emit(changes::node_event(
            EventKind::NodeFresh,
            node,
            now_ms,
            "ticks again".to_owned(),
        ));
    }
}
