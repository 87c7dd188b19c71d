//! Metrics of the server itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::exposition::{
    Kind::{Counter, Gauge},
    Labels, Page,
};
use crate::{state::Fleet, store::statistics::Statistics};

pub(super) fn page(statistics: &Statistics, agents: usize, fleet: &Fleet) -> String {
    let mut page = Page::default();
    let version = Labels::new([("version", env!("CARGO_PKG_VERSION"))]);
    page.family("gpuinv_build_info", Gauge, "The server's version", [(&version, 1.0)]);
    let count = |counter: &AtomicU64| counter.load(Relaxed) as f64;
    let database_up = f64::from(!statistics.database_is_down.load(Relaxed));
    #[rustfmt::skip]
    let rows = [
        ("gpuinv_agents_connected", Gauge, "Agents that are connected to this server", agents as f64),
        ("gpuinv_database_up", Gauge, "Whether this server can write to its database", database_up),
        ("gpuinv_ledger_revision", Gauge, "The revision that this server shows", fleet.ledger.revision as f64),
        ("gpuinv_messages_total", Counter, "Messages of agents that were acknowledged", count(&statistics.messages)),
        ("gpuinv_sealed_values_total", Counter, "Values in the blocks that this server has sealed", count(&statistics.sealed_values)),
        ("gpuinv_sealed_bytes_total", Counter, "Size of those blocks", count(&statistics.sealed_bytes)),
        ("gpuinv_commits_total", Counter, "Commits that went through", count(&statistics.commits)),
        ("gpuinv_failed_commits_total", Counter, "Commits that failed", count(&statistics.failed_commits)),
        ("gpuinv_commit_seconds_total", Counter, "Time taken by all commits", count(&statistics.commit_micros) / 1e6),
    ];
    rows.into_iter().for_each(|(name, kind, help, value)| page.single(name, kind, help, value));
    page.0
}
