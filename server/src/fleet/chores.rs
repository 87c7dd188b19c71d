//! What becomes due as time passes.

use gpuinv_model::time::{self, HOUR, MINUTE};
use gpuinv_proto::v1::EventKind;

use super::{
    Draft, changes,
    record::{Record, Silence},
};

/// A node that ticks has sealed its block by then. This is for one that has stopped.
const SEAL_AFTER: i64 = HOUR + 5 * MINUTE;
/// Keeps one round from holding up the agents.
const MOST_SEALS: usize = 200;

/// Until the server has `settled` after an outage, a node's silence may be the server's own.
pub(crate) fn run(draft: &mut Draft, settled: bool) {
    let fleet = draft.fleet().clone();
    let now_ms = draft.now_ms;
    for node in fleet.views(now_ms).filter(|node| settled && node.stale && !node.state.stale) {
        let since_ms = node.stale_since_ms().unwrap_or(now_ms);
        let summary = match node.last_seen_ms() {
            Some(last_ms) => format!("has not ticked since {}", time::rfc3339(last_ms)),
            None => "has not ticked".to_owned(),
        };
        draft.revise(|draft| {
            draft.put(since_ms, Record::Silence(Silence { node: node.name.to_owned() }));
            draft.emit(changes::node_event(EventKind::NodeStale, node.name, since_ms, summary));
        });
    }
    let overdue = fleet
        .live
        .nodes()
        .filter(|(_, node)| node.unsealed.is_some_and(|first| now_ms - first.time_ms > SEAL_AFTER));
    overdue.take(MOST_SEALS).for_each(|(name, _)| draft.seal(name));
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
