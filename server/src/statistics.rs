//! What a server has done since it started.

use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Default)]
pub(crate) struct Statistics {
    pub commits: AtomicU64,
    pub failed_commits: AtomicU64,
    /// The time that commits have taken, failed ones too.
    pub commit_micros: AtomicU64,
    /// Of agents, acknowledged.
    pub messages: AtomicU64,
    pub database_is_down: AtomicBool,
}
