//! What administrators and schedulers ask of a running fleet, timed at the client.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use gpuinv_model::{Table, time::now_ms};
use gpuinv_proto::{
    Access, Connection,
    v1::{
        Demand, Gpu, PlaceRequest, QueryRequest, Selection, Subject, WatchRequest, WatchResponse,
        fleet_service_client::FleetServiceClient, scheduler_service_client::SchedulerServiceClient,
    },
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Streaming};

use super::{
    Figures, Load,
    timing::{median_ms, ms_since, percentile},
};
use crate::Simulation;

const PLACEMENTS: usize = 500;
const WATCHERS: usize = 100;
const CHANGES: usize = 20;
const DRIVERS: [&str; 2] = ["1.1", "1.2"];
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) async fn measure(admin: Access, joining: Access, load: Load) -> anyhow::Result<Figures> {
    let connection = admin.connect().await?;
    let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>();
    let gpus = QueryRequest { subject: Subject::Gpus.into(), ..QueryRequest::default() };
    // What the peers' labels tell.
    let columns = names(&["node", "index", "uuid", "model", "driver", "util"]);
    let latest = QueryRequest { columns, ..gpus.clone() };
    let count = QueryRequest { group_by: names(&["model", "driver"]), ..gpus };
    let idle = Selection { filter: "idle_for >= 30m".to_owned(), ..Selection::default() };
    let idle = QueryRequest { selection: Some(idle), ..latest.clone() };
    let (mut figures, mut revision) = (Figures::new(), 0);
    for (name, request) in [("query_latest", latest), ("query_count", count), ("query_idle", idle)]
    {
        let (ms, answer) = median_ms(|| query(connection.clone(), request.clone())).await?;
        check_rows(name, answer.rows, load)?;
        figures.insert(name, ms);
        revision = answer.revision;
    }
    figures.insert("place", place(connection, load).await?);
    figures.insert("watch", watch(&admin, &joining, revision, load.interval).await?);
    Ok(figures)
}

/// A quick answer counts only if it is the right one.
pub(super) fn check_rows(query: &str, rows: usize, load: Load) -> anyhow::Result<()> {
    let gpus = load.nodes as usize * 8;
    let expected = match query {
        "query_latest" => gpus..=gpus,
        "query_count" => 1..=1,
        // About a third of a large fleet has been idle for that long.
        _ if load.nodes >= 500 && load.history >= Duration::from_secs(3600) => {
            gpus / 4..=gpus * 2 / 5
        }
        _ => 0..=gpus,
    };
    ensure!(expected.contains(&rows), "{query} gave {rows} rows for {gpus} GPUs");
    Ok(())
}

pub(super) struct Answer {
    pub rows: usize,
    revision: u64,
}

pub(super) async fn query(connection: Connection, request: QueryRequest) -> anyhow::Result<Answer> {
    let mut parts = FleetServiceClient::new(connection).query(request).await?.into_inner();
    let (mut answer, mut table) = (Answer { rows: 0, revision: 0 }, Table::default());
    while let Some(part) = parts.message().await? {
        table.append(part.table.unwrap_or_default());
        answer.rows += table.rows.drain(..).count();
        answer.revision = part.revision;
    }
    Ok(answer)
}

async fn place(connection: Connection, load: Load) -> anyhow::Result<f64> {
    let (mut client, mut times) = (SchedulerServiceClient::new(connection), Vec::new());
    for _ in 0..PLACEMENTS {
        let (demand, start) =
            (Some(Demand { gpus_per_node: 8, ..Demand::default() }), Instant::now());
        match client.place(PlaceRequest { demand }).await {
            // A fleet of a few nodes may have none free.
            Err(status) if status.code() != Code::ResourceExhausted || load.nodes >= 100 => {
                return Err(status.into());
            }
            _ => times.push(ms_since(start)),
        }
        sleep(Duration::from_millis(5)).await;
    }
    Ok(percentile(times, 99))
}

/// From the tick in which one more node tells of a new driver, to each watcher's reading of it.
async fn watch(
    admin: &Access,
    joining: &Access,
    revision: u64,
    interval: Duration,
) -> anyhow::Result<f64> {
    let mut watchers = Vec::new();
    for _ in 0..WATCHERS {
        let mut client = SchedulerServiceClient::new(admin.connect().await?);
        let request = WatchRequest { after_revision: revision, ..WatchRequest::default() };
        let begun = timeout(PATIENCE, client.watch(request)).await;
        watchers.push(begun.context("a watch does not begin")??.into_inner());
    }
    let (mut changing, mut times) =
        (Simulation::uniform(joining, "changing", 1, interval), Vec::new());
    for (number, driver) in DRIVERS.into_iter().cycle().take(CHANGES + 1).enumerate() {
        changing.nodes[0].machine_mut().driver = driver;
        let start = Instant::now();
        changing.tick(now_ms())?;
        let arrivals = watchers.iter_mut().map(|watcher| arrival(watcher, driver, start));
        let arrivals = timeout(PATIENCE, try_join_all(arrivals)).await;
        let arrivals = arrivals.context("a change does not reach its watchers")??;
        // The first tick also joins.
        times.extend(arrivals.into_iter().filter(|_| number > 0));
        sleep(Duration::from_millis(fastrand::u64(..250))).await;
    }
    Ok(percentile(times, 99))
}

async fn arrival(
    watcher: &mut Streaming<WatchResponse>,
    driver: &str,
    start: Instant,
) -> anyhow::Result<f64> {
    let has_it =
        |gpu: &Gpu| gpu.facts.as_ref().is_some_and(|facts| facts.driver_version() == driver);
    while !watcher.message().await?.context("a watch has ended")?.updated.iter().any(has_it) {}
    Ok(ms_since(start))
}
