//! Starting a peer, and asking it what it holds.

use std::{collections::BTreeMap, fs, path::Path, process::Command, time::Duration};

use anyhow::ensure;
use reqwest::{Client, Url};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::Instant;

use super::exporter::Exporter;
use crate::bench::{
    Figures,
    feed::settle,
    http::{self, sum_of},
    process::{Process, free_port},
    timing::median_ms,
};

const CONFIGURATION: &str = "scrape.yml";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::bench) enum Peer {
    Prometheus,
    VictoriaMetrics,
}

impl Peer {
    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Prometheus => "prometheus",
            Self::VictoriaMetrics => "victoria-metrics",
        }
    }

    fn spawn(self, folder: &Path, port: u16) -> anyhow::Result<Process> {
        let mut command = Command::new(self.program());
        match self {
            Self::Prometheus => command.args([
                &format!("--web.listen-address=127.0.0.1:{port}"),
                &format!("--config.file={CONFIGURATION}"),
                "--storage.tsdb.path=data",
                "--web.enable-remote-write-receiver",
                "--enable-feature=memory-snapshot-on-shutdown",
            ]),
            Self::VictoriaMetrics => command.args([
                &format!("-httpListenAddr=127.0.0.1:{port}"),
                &format!("-promscrape.config={CONFIGURATION}"),
                "-storageDataPath=data",
            ]),
        };
        Process::start(command.current_dir(folder), &folder.join("log"))
    }
}

pub(super) struct Running {
    peer: Peer,
    pub process: Process,
    port: u16,
    client: Client,
    folder: TempDir,
}

impl Running {
    pub(super) async fn start(peer: Peer) -> anyhow::Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port()?);
        fs::write(folder.path().join(CONFIGURATION), "scrape_configs: []")?;
        let process = peer.spawn(folder.path(), port)?;
        let mut running = Self { peer, process, port, client: http::client()?, folder };
        running.wait_until_ready().await?;
        Ok(running)
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    async fn get(&self, path: &str) -> anyhow::Result<String> {
        http::text(self.client.get(self.url(path))).await
    }

    async fn wait_until_ready(&mut self) -> anyhow::Result<()> {
        let url = self.url(if self.peer == Peer::Prometheus { "/-/ready" } else { "/health" });
        let client = &self.client;
        self.process.wait_until(async || http::text(client.get(&url)).await.is_ok()).await
    }

    /// Returns how long it took to get ready.
    pub(super) async fn restart(&mut self) -> anyhow::Result<Duration> {
        self.process.stop().await?;
        let start = Instant::now();
        self.process = self.peer.spawn(self.folder.path(), self.port)?;
        self.wait_until_ready().await?;
        Ok(start.elapsed())
    }

    pub(super) async fn settle(&self) {
        settle(|| self.process.cpu_seconds()).await;
    }

    /// Fails unless it has taken every value. VictoriaMetrics also tells their size, once merged.
    pub(super) async fn check_and_weigh(&self, sent: u64) -> anyhow::Result<Figures> {
        if self.peer == Peer::VictoriaMetrics {
            self.get("/internal/force_flush").await?;
            self.get("/internal/force_merge").await?;
        }
        self.settle().await;
        let (page, mut figures) = (self.get("/metrics").await?, Figures::new());
        let stored = match self.peer {
            Peer::Prometheus => sum_of(&page, "prometheus_tsdb_head_samples_appended_total"),
            Peer::VictoriaMetrics => {
                for (name, kind) in [("sample_bytes", "storage/"), ("index_bytes", "indexdb")] {
                    let bytes = sum_of(&page, &format!("vm_data_size_bytes{{type=\"{kind}"));
                    figures.insert(name, bytes / sent as f64);
                }
                sum_of(&page, "vm_rows{type=\"storage/")
            }
        };
        ensure!(stored == sent as f64, "{:?} holds {stored} values of {sent}", self.peer);
        Ok(figures)
    }

    pub(super) fn scrape(&self, exporter: &Exporter, interval: Duration) -> anyhow::Result<()> {
        let target = |(number, node): (usize, String)| {
            let labels = json!({ "instance": node, "__metrics_path__": format!("/{number}") });
            json!({ "targets": [exporter.address.to_string()], "labels": labels })
        };
        let job = json!({
            "job_name": "gpus",
            "scrape_interval": format!("{}ms", interval.as_millis()),
            "static_configs": Vec::from_iter(exporter.nodes().into_iter().enumerate().map(target)),
        });
        fs::write(
            self.folder.path().join(CONFIGURATION),
            json!({ "scrape_configs": [job] }).to_string(),
        )?;
        Ok(self.process.signal(Signal::HUP)?)
    }

    /// The median time of a query, and how many series its answer has.
    pub(super) async fn time_query(&self, query: &str) -> anyhow::Result<(f64, usize)> {
        let url = Url::parse_with_params(&self.url("/api/v1/query"), [("query", query)])?;
        let client = self.client.clone();
        let ask = move || {
            let request = client.get(url.clone());
            async {
                let answer: Answer = serde_json::from_str(&http::text(request).await?)?;
                let series = answer.data.result.iter();
                Ok(series.filter(|it| !it.metric.is_empty() && !it.value.1.is_empty()).count())
            }
        };
        // On a task of its own, as gpuinv's are.
        tokio::spawn(median_ms(ask)).await?
    }
}

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    value: (f64, String),
}
