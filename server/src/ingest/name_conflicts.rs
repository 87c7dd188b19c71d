//! Records that a second machine wants a node's name, so that its refusal becomes a finding.

use gpuinv_model::time::SECOND;

use crate::state::{
    Draft, Fleet,
    journal::{NameConflict, NodeLive, Step},
};

/// How long a conflict is remembered. A refused agent retries much sooner than this.
const MAX_CONFLICT_AGE: i64 = 90 * SECOND;
const RECORD_INTERVAL: i64 = 30 * SECOND;

impl NodeLive {
    fn recent_name_conflict(&self, now_ms: i64) -> Option<&NameConflict> {
        self.name_conflict
            .as_deref()
            .filter(|rival| (now_ms - rival.last_ms).abs() < MAX_CONFLICT_AGE)
    }

    pub(crate) fn confirmed_name_conflict(&self, now_ms: i64) -> Option<&NameConflict> {
        self.recent_name_conflict(now_ms).filter(|rival| rival.confirmed)
    }
}

/// The conflict to record after refusing an agent. `None` if there is nothing new to record.
pub(crate) fn detect(
    fleet: &Fleet,
    node: &str,
    address: &str,
    now_ms: i64,
) -> Option<NameConflict> {
    let live = fleet.view(node, now_ms).filter(|node| node.is_heard(now_ms))?.live?;
    let new = NameConflict {
        since_ms: now_ms,
        last_ms: now_ms,
        address: address.to_owned(),
        confirmed: false,
    };
    let Some(old) = live.recent_name_conflict(now_ms) else { return Some(new) };
    let confirmed = old.confirmed || live.heard_ms > old.last_ms;
    let is_news = confirmed != old.confirmed || now_ms - old.last_ms >= RECORD_INTERVAL;
    is_news.then(|| NameConflict { last_ms: now_ms, confirmed, ..old.clone() })
}

pub(crate) fn note(draft: &mut Draft, node: &str, address: &str) {
    if let Some(rival) = detect(draft.fleet(), node, address, draft.now_ms) {
        draft.log(node, Step::NameConflict(rival));
    }
}
