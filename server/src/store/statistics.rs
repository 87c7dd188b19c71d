//! What a server has done since it started.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::state::Writes;

#[derive(Default)]
pub(crate) struct Statistics {
    pub commits: AtomicU64,
    pub failed_commits: AtomicU64,
    /// The time that commits have taken, failed ones too.
    pub commit_micros: AtomicU64,
    /// Acknowledged messages of agents.
    pub messages: AtomicU64,
    pub sealed_values: AtomicU64,
    pub sealed_bytes: AtomicU64,
    pub commits_affecting_health: AtomicU64,
    pub database_is_down: AtomicBool,
}

/// What one commit adds to the statistics, if it succeeds.
pub(crate) struct Tally {
    sealed_values: usize,
    sealed_bytes: usize,
    affects_health: bool,
}

impl Tally {
    pub(crate) fn new(writes: &Writes) -> Self {
        Self {
            sealed_values: writes.blocks.iter().map(|block| block.values).sum(),
            sealed_bytes: writes.blocks.iter().map(|block| block.data.len()).sum(),
            affects_health: writes.affects_health,
        }
    }
}

impl Statistics {
    pub(crate) fn add(&self, tally: Tally) {
        self.sealed_values.fetch_add(tally.sealed_values as u64, Relaxed);
        self.sealed_bytes.fetch_add(tally.sealed_bytes as u64, Relaxed);
        self.commits_affecting_health.fetch_add(tally.affects_health.into(), Relaxed);
    }
}
