//! The benchmark: real servers, driven over gRPC by simulated nodes, beside Prometheus and VictoriaMetrics.

mod agent;
mod assets;
mod audit;
mod command_line;
mod feed;
mod fleet;
mod history;
mod http;
mod jobs;
mod kube;
mod peers;
mod postgres;
mod pressure;
mod process;
mod questions;
mod retention;
mod site;
mod storage;
mod targets;
mod timing;
mod writes;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::anyhow;
use clap::{Args, ValueEnum};
use gpuinv_model::{limits::parse_interval, time::parse_duration};
use gpuinv_program::{LogOptions, note};
use gpuinv_terminal::Output;
use peers::Peer;
use site::{Database, Site};
use targets::Results;
use tracing::level_filters::LevelFilter;

/// Measured numbers, under the names that the table of targets has.
type Figures = BTreeMap<&'static str, f64>;

/// 12,500 nodes where the fleet has 2,000.
const LARGE_FLEET_FACTOR: f64 = 6.25;
const NODES: u32 = 2000;
const INTERVAL: Duration = Duration::from_secs(10);
const MAX_NODES: i64 = 8000;
/// Long enough for each node to seal a block, and for its open one to reach the usual size.
const SHORT_HISTORY: Duration = Duration::from_secs(75 * 60);
const FULL_HISTORY: Duration = Duration::from_secs(3 * 3600);

/// Start servers on this machine, measure them, and print each figure beside its target
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv-sim bench --quick\n  gpuinv-sim bench --only fleet,large -o json"
)]
pub struct Bench {
    /// Take minutes, not an hour: only the parts fleet and peers, with less history
    #[arg(long)]
    quick: bool,
    /// Only these parts
    #[arg(long, value_name = "PART,...", value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    /// How many nodes, of 8 GPUs each. Most targets are judged only with the default --nodes, --interval and --history
    #[arg(long, value_name = "N", default_value_t = NODES, value_parser = clap::value_parser!(u32).range(1..=MAX_NODES))]
    nodes: u32,
    /// Time between samples
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_interval)]
    interval: Duration,
    /// How much data to store before measuring [default: 3h for fleet and peers without --quick, else 75m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    history: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// One server on SQLite
    Fleet,
    /// Prometheus and VictoriaMetrics, given the same values
    Peers,
    /// One server on SQLite, with 6.25 times the nodes
    Large,
    /// One server, then two, on a PostgreSQL of their own
    Postgres,
    /// A month's reports, and the past of a long ledger
    History,
    /// The import of an asset list
    Assets,
    /// A month of jobs: its report, one job, and their room on disk
    Jobs,
    /// Disk and memory while old data expires
    Retention,
    /// What a server on SQLite writes in a day, with a twentieth of the nodes
    Writes,
    /// Slow readers, and requests that wait for GPUs
    Pressure,
    /// gpuinv-kube, against a Kubernetes API server
    Kube,
    /// The agent on this machine's NVIDIA GPUs
    Agent,
}

/// What a system is given, and for how long it is watched.
#[derive(Clone, Copy)]
struct Load {
    nodes: u32,
    interval: Duration,
    history: Duration,
    window: Duration,
}

impl Bench {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        // Each node would otherwise tell of each restart.
        LogOptions::default().start(LevelFilter::ERROR)?;
        gpuinv_program::raise_open_file_limit();
        if cfg!(debug_assertions) {
            note("This is a debug build, whose figures mean little; build with --release.");
        }
        self.output.refuse_hostlist()?;
        let other_size = (self.nodes, self.interval, self.history) != (NODES, INTERVAL, None);
        let mut results = Results { other_size, ..Results::default() };
        // Dropping the measurement ends its servers and deletes their data.
        let measured = tokio::select! {
            measured = self.measure(&mut results) => measured,
            () = gpuinv_program::stop_signal()? => Err(anyhow!("interrupted")),
            () = gpuinv_program::hangup_signal()? => Err(anyhow!("the terminal has gone")),
        };
        let table = results.table();
        if table.rows.is_empty() {
            return Err(measured.err().unwrap_or_else(|| anyhow!("nothing could be measured")));
        }
        self.output.table(table)?;
        measured.map(|()| ExitCode::SUCCESS)
    }

    fn wants(&self, part: Part) -> bool {
        match self.only.is_empty() {
            true => !self.quick || [Part::Fleet, Part::Peers].contains(&part),
            false => self.only.contains(&part),
        }
    }

    async fn measure(&self, results: &mut Results) -> anyhow::Result<()> {
        let short = Load {
            nodes: self.nodes,
            interval: self.interval,
            history: self.history.unwrap_or(SHORT_HISTORY),
            window: self.interval * if self.quick { 3 } else { 9 },
        };
        let usual = if self.quick { SHORT_HISTORY } else { FULL_HISTORY };
        let load = Load { history: self.history.unwrap_or(usual), ..short };
        if self.wants(Part::Fleet) {
            results.fleet = fleet::measure(Site::start(Database::Sqlite, &[]).await?, load).await?;
        }
        if self.wants(Part::Peers) {
            results.prometheus = peers::measure(Peer::Prometheus, load).await?;
            results.victoria_metrics = peers::measure(Peer::VictoriaMetrics, load).await?;
        }
        if self.wants(Part::Large) {
            let nodes = (f64::from(self.nodes) * LARGE_FLEET_FACTOR) as u32;
            let site = Site::start(Database::Sqlite, &[]).await?;
            results.large = fleet::measure(site, Load { nodes, ..short }).await?;
        }
        if self.wants(Part::Postgres) && process::is_installed("pg_config") {
            for (servers, figures) in (1..).zip(&mut results.postgres) {
                let site = Site::start(Database::Postgres { servers }, &[]).await?;
                *figures = fleet::measure(site, short).await?;
            }
        }
        if self.wants(Part::History) {
            results.others.extend(history::measure(load).await?);
        }
        if self.wants(Part::Assets) {
            results.others.extend(assets::measure(load).await?);
        }
        if self.wants(Part::Jobs) {
            results.others.extend(jobs::measure(load).await?);
        }
        if self.wants(Part::Retention) {
            results.others.extend(retention::measure(load).await?);
        }
        if self.wants(Part::Writes) {
            results.others.extend(writes::measure(short).await?);
        }
        if self.wants(Part::Pressure) {
            results.pressure = pressure::measure(short).await?;
        }
        if self.wants(Part::Kube) && kube::PROGRAMS.into_iter().all(process::is_installed) {
            results.others.extend(kube::measure(short).await?);
        }
        if self.wants(Part::Agent) && process::is_installed("nvidia-smi") {
            results.others.extend(agent::measure(load.window * 2).await?);
        }
        Ok(())
    }
}
