//! Prometheus and VictoriaMetrics, given the values that gpuinv was given, by push and by scrape.

mod exporter;
mod nodes;
mod remote_write;
mod running;
mod series;

use gpuinv_program::note;
use nodes::Nodes;
pub(super) use running::Peer;
use running::Running;
use tokio::time::{Instant, sleep};

use super::{
    Figures, Load,
    feed::{Feed, Intake, watch_cost},
    process::is_installed,
    questions::check_rows,
};

const QUERIES: [(&str, &str); 3] = [
    ("query_latest", "gpu_util"),
    ("query_count", "count by (model, driver) (gpu_util)"),
    ("query_idle", "max_over_time(gpu_util[30m]) <= 2"),
];

/// Where its two ways in differ, the figure is that of the cheaper one.
pub(super) async fn measure(peer: Peer, load: Load) -> anyhow::Result<Figures> {
    if !is_installed(peer.program()) {
        return Ok(Figures::new());
    }
    note(&format!("{peer:?}: storing the past"));
    let mut running = Running::start(peer).await?;
    let mut feed = Feed::new(Nodes::new(load.nodes, running.url("/api/v1/write"))?, load);
    let mut figures = feed.store_the_past(|| running.process.cpu_seconds()).await?;
    figures.extend(running.check_and_weigh(feed.intake.values()).await?);
    figures.insert("restart", running.restart().await?.as_secs_f64());
    feed.catch_up().await?;
    running.settle().await;
    feed.catch_up().await?;

    note(&format!("{peer:?}: steady work by push, then questions, then steady work by scrape"));
    let process = &running.process;
    let steady = async || {
        sleep(load.interval * 2).await;
        Ok(watch_cost(load.window, || process.cpu_seconds(), || process.rss_mib()).await)
    };
    let (push_cpu, push_memory) = feed.during(steady()).await?;
    // Before the scraping, whose exporter would take the same cores.
    for (name, query) in QUERIES {
        let (ms, rows) = feed.during(running.time_query(query)).await?;
        check_rows(name, rows, load)?;
        figures.insert(name, ms);
    }
    feed.intake.deliver().await?;
    let exporter = feed.intake.export().await?;
    running.scrape(&exporter, load.interval)?;
    // Prometheus takes its new targets up only after some seconds.
    feed.during(exporter.all_scraped()).await?;
    let (values, start) = (feed.intake.values(), Instant::now());
    let (scrape_cpu, scrape_memory) = feed.during(steady()).await?;
    let millions_a_second =
        (feed.intake.values() - values) as f64 / 1e6 / start.elapsed().as_secs_f64();
    figures
        .entry("flat_out")
        .and_modify(|rate| *rate = rate.max(millions_a_second / scrape_cpu * 100.0));
    figures.extend([
        ("cpu_by_push", push_cpu),
        ("cpu_by_scrape", scrape_cpu),
        ("cpu", push_cpu.min(scrape_cpu)),
        ("memory", push_memory.min(scrape_memory)),
    ]);
    Ok(figures)
}
