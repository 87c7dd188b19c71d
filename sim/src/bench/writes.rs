//! How much a small site writes to its disk, which matters for one on flash memory.

use std::time::Duration;

use gpuinv_program::note;
use tokio::time::sleep;

use super::{
    Figures, Load,
    audit::Agents,
    feed::Feed,
    site::{Database, Site},
};

/// 100 nodes where the fleet has 2,000.
const SMALL_FLEET_DIVISOR: u32 = 20;
/// Long enough for a fair share of the nodes to seal their blocks.
const TICKS_WATCHED: u32 = 60;
const DAY: Duration = Duration::from_hours(24);

pub(super) async fn measure(load: Load) -> anyhow::Result<Figures> {
    note("Writes: a small fleet's steady work");
    let site = Site::start(Database::Sqlite, &[]).await?;
    let load = Load { nodes: load.nodes.div_ceil(SMALL_FLEET_DIVISOR), ..load };
    let mut feed = Feed::new(Agents::start(&site.joining().await?, load), load);
    feed.catch_up().await?;
    let watch = async {
        sleep(load.interval * 2).await;
        let (before, window) = (site.written_bytes(), load.interval * TICKS_WATCHED);
        sleep(window).await;
        Ok((site.written_bytes() - before) * DAY.div_duration_f64(window))
    };
    Ok([("daily_writes", feed.during(watch).await? / 1e9)].into())
}
