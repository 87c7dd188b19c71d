//! Whether disk and memory level off while as much expires as is stored.

use std::time::Duration;

use anyhow::Context;
use gpuinv_program::note;
use tokio::time::{sleep, timeout};

use super::{
    Figures, Load,
    audit::Agents,
    feed::Feed,
    process::Process,
    site::{Database, Site},
    storage,
};

const ROUNDS: u32 = 4;
const TICKS_A_ROUND: u32 = 6 * 360;
/// A server looks for what has expired once a minute.
const PATIENCE: Duration = Duration::from_secs(300);

/// Nobody can wait for weeks, so the samples are old enough to expire as soon as they are sealed.
pub(super) async fn measure(load: Load) -> anyhow::Result<Figures> {
    let site =
        Site::start(Database::Sqlite, &["--keep-samples", "1h", "--keep-rollups", "1h"]).await?;
    let history = load.interval * ROUNDS * TICKS_A_ROUND + Duration::from_secs(3 * 86_400);
    let load = Load { nodes: load.nodes.div_ceil(10), history, ..load };
    let mut feed = Feed::new(Agents::start(&site.joining().await?, load), load);
    let mut sizes = Vec::new();
    for round in 1..=ROUNDS {
        note(&format!("Retention: round {round} of {ROUNDS}"));
        feed.fill_in_bulk(TICKS_A_ROUND.into()).await?;
        let expired = async {
            while storage::has_blocks(&site).await? {
                sleep(Duration::from_secs(1)).await;
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, expired).await.context("old samples are not deleted")??;
        let disk = site.path(storage::SQLITE_FILE).metadata()?.len() as f64;
        sizes.push([disk, site.memory_mib(Process::rss_mib)]);
    }
    let (earlier, later) = sizes.split_at(sizes.len() / 2);
    let highest =
        |sizes: &[[f64; 2]], at: usize| sizes.iter().map(|size| size[at]).fold(0.0, f64::max);
    let growth = |at| (highest(later, at) / highest(earlier, at) - 1.0) * 100.0;
    Ok([("retention_disk_growth", growth(0)), ("retention_memory_growth", growth(1))].into())
}
