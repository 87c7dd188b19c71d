//! Notes that a second machine wants a node's name, so that the refusal becomes a finding.

use gpuinv_model::time::SECOND;
use prost::Message;

use crate::state::{
    Draft, Fleet,
    journal::{NodeLive, Step},
};

/// A refused agent tries again far sooner.
const REMEMBERED: i64 = 90 * SECOND;
const NOTE_EVERY: i64 = 30 * SECOND;

/// An agent that is being refused. It is stored.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct NameConflict {
    #[prost(int64, tag = "1")]
    pub since_ms: i64,
    #[prost(int64, tag = "2")]
    last_ms: i64,
    /// Its IP address.
    #[prost(string, tag = "3")]
    pub address: String,
    /// The node was heard between two refusals, so this is not the node itself, restarted.
    #[prost(bool, tag = "4")]
    confirmed: bool,
}

impl NodeLive {
    fn recent_rival(&self, now_ms: i64) -> Option<&NameConflict> {
        self.rival.as_deref().filter(|rival| (now_ms - rival.last_ms).abs() < REMEMBERED)
    }

    pub(crate) fn confirmed_rival(&self, now_ms: i64) -> Option<&NameConflict> {
        self.recent_rival(now_ms).filter(|rival| rival.confirmed)
    }
}

/// `None` if the refusal tells nothing new.
pub(crate) fn news(fleet: &Fleet, node: &str, address: &str, now_ms: i64) -> Option<NameConflict> {
    let live = fleet.view(node, now_ms).filter(|node| node.is_heard(now_ms))?.live?;
    let new = NameConflict {
        since_ms: now_ms,
        last_ms: now_ms,
        address: address.to_owned(),
        confirmed: false,
    };
    let Some(old) = live.recent_rival(now_ms) else { return Some(new) };
    let confirmed = old.confirmed || live.heard_ms > old.last_ms;
    let is_news = confirmed != old.confirmed || now_ms - old.last_ms >= NOTE_EVERY;
    is_news.then(|| NameConflict { last_ms: now_ms, confirmed, ..old.clone() })
}

pub(crate) fn note(draft: &mut Draft, node: &str, address: &str) {
    if let Some(rival) = news(draft.fleet(), node, address, draft.now_ms) {
        draft.log(node, Step::NameConflict(rival));
    }
}
