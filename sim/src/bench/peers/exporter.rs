//! A page of each node's latest values, for a peer to scrape.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use gpuinv_model::Readings;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

use super::series::Device;

const PATIENCE: Duration = Duration::from_secs(300);

struct Page {
    node: String,
    devices: Arc<[Device]>,
    latest: Vec<Readings>,
    scraped: bool,
}

#[derive(Clone)]
pub(super) struct Exporter {
    pub address: SocketAddr,
    pages: Arc<Mutex<Vec<Page>>>,
}

impl Exporter {
    /// Each node's page is at `/` and its number.
    pub(super) async fn start(
        nodes: impl Iterator<Item = (String, Arc<[Device]>)>,
    ) -> anyhow::Result<Self> {
        let page = |(node, devices)| Page { node, devices, latest: Vec::new(), scraped: false };
        let pages = Arc::new(Mutex::new(nodes.map(page).collect()));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let exporter = Self { address: listener.local_addr()?, pages };
        let routes = Router::new().route("/{node}", get(serve)).with_state(exporter.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(exporter)
    }

    fn pages(&self) -> MutexGuard<'_, Vec<Page>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn nodes(&self) -> Vec<String> {
        self.pages().iter().map(|page| page.node.clone()).collect()
    }

    /// Energy stays on the page between its readings, since a series that comes and goes costs more.
    pub(super) fn show(&self, node: usize, mut readings: Vec<Readings>) {
        let page = &mut self.pages()[node];
        readings.iter_mut().zip(&page.latest).for_each(|(new, old)| *new = new.or(old));
        page.latest = readings;
    }

    pub(super) async fn all_scraped(&self) -> anyhow::Result<()> {
        let scraped = async {
            while !self.pages().iter().all(|page| page.scraped) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(PATIENCE, scraped).await.context("the peer does not scrape")
    }
}

async fn serve(State(exporter): State<Exporter>, Path(node): Path<usize>) -> String {
    let (mut pages, mut text) = (exporter.pages(), String::new());
    let Some(page) = pages.get_mut(node) else { return text };
    page.scraped = true;
    for (device, readings) in page.devices.iter().zip(&page.latest) {
        let own = device.labels.iter().filter(|(name, _)| !["instance", "job"].contains(name));
        let labels =
            own.map(|(name, value)| format!("{name}=\"{value}\"")).collect::<Vec<_>>().join(",");
        text.extend(readings.known().map(|(metric, value)| {
            format!("{}{{{labels}}} {value}\n", device.series_name(metric))
        }));
    }
    text
}
