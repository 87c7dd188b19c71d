//! What slow readers and waiters cost a server, and how long its writes take meanwhile.

use std::time::Duration;

use anyhow::{Context, ensure};
use gpuinv_model::time::{DAY, now_ms};
use gpuinv_program::note;
use gpuinv_proto::{
    Access,
    v1::{
        AcquireLeaseRequest, Demand, LabelRequest, ListEventsRequest, ListGpusRequest,
        RenewLeaseRequest, Selection, WaitForLeaseRequest,
        admin_service_client::AdminServiceClient, fleet_service_client::FleetServiceClient,
        history_service_client::HistoryServiceClient,
        scheduler_service_client::SchedulerServiceClient,
    },
};
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep},
};
use tonic::{Code, Response, Streaming};

use self::Client::*;
use super::{
    Figures, Load,
    audit::{Agents, PREFIX},
    feed::Feed,
    process::Process,
    site::{Database, Site},
    timing::{ms_since, percentile},
};

/// A server takes 1,024 calls, and the timed writes need one of them.
const MAX_READERS: usize = 1020;
const WAITERS: usize = 50;
/// With 2,000 nodes this makes as many events as one answer can have.
const RELABELLINGS: usize = 50;
/// A case goes on until all its clients have had an answer, but for this many windows at most.
const MAX_WINDOWS: u32 = 10;
const READ_EVERY: Duration = Duration::from_secs(1);
const WRITE_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Client {
    Gpus,
    Metrics,
    Events,
    Past,
    /// As `gpuinv run --wait`.
    Waiter,
    /// It asks for a lease each second, and is refused.
    Poller,
}

/// The prefix of its rows, how many clients there are, and their kinds in turn.
const CASES: [(&str, usize, &[Client]); 8] = [
    ("no_clients_", 0, &[]),
    ("waiters_", WAITERS, &[Waiter]),
    ("pollers_", WAITERS, &[Poller]),
    ("slow_gpus_", 48, &[Gpus]),
    ("slow_metrics_", 48, &[Metrics]),
    ("slow_events_", 48, &[Events]),
    ("slow_past_", 16, &[Past]),
    ("slow_all_", MAX_READERS, &[Gpus, Metrics, Events, Past]),
];

/// What the clients need to know.
#[derive(Clone)]
struct Scene {
    admin: Access,
    metrics_url: String,
    past_ms: i64,
    /// All the GPUs of the first so many nodes are leased.
    leased_nodes: usize,
    /// The id of one of those leases.
    lease: String,
}

pub(super) async fn measure(load: Load) -> anyhow::Result<Vec<(&'static str, Figures)>> {
    note("Pressure: storing the past");
    let site = Site::start(Database::Sqlite, &[]).await?;
    let mut feed = Feed::new(Agents::start(&site.joining().await?, load), load);
    feed.fill(1, 1).await?;
    feed.catch_up().await?;
    let scene = feed.during(prepare(&site, load.nodes as usize)).await?;
    let mut results = Vec::new();
    for (name, count, kinds) in CASES {
        note(&format!("Pressure: {}", name.trim_end_matches('_')));
        let case = measure_case(&site, &scene, count, kinds, load.interval * 3);
        results.push((name, feed.during(case).await.with_context(|| format!("in {name}"))?));
    }
    Ok(results)
}

async fn prepare(site: &Site, nodes: usize) -> anyhow::Result<Scene> {
    let (admin, past_ms, leased_nodes) = (site.admin()?, now_ms(), nodes.min(WAITERS));
    let connection = admin.connect().await?;
    let all = vec![format!("{PREFIX}[00001-{nodes:05}]")];
    for round in 0..RELABELLINGS {
        let selection = Some(Selection { targets: all.clone(), ..Selection::default() });
        let set = [("round".to_owned(), round.to_string())].into();
        let request = LabelRequest { selection, set, ..LabelRequest::default() };
        AdminServiceClient::new(connection.clone()).label(request).await?;
    }
    let (mut scheduler, mut lease) = (SchedulerServiceClient::new(connection), String::new());
    for number in 0..leased_nodes {
        let targets = vec![node_name(number)];
        let request = AcquireLeaseRequest { targets, ttl_ms: DAY, ..Default::default() };
        lease = scheduler.acquire_lease(request).await?.into_inner().lease.unwrap_or_default().id;
    }
    Ok(Scene { admin, metrics_url: site.metrics_url(), past_ms, lease, leased_nodes })
}

fn node_name(number: usize) -> String {
    format!("{PREFIX}{:05}", number + 1)
}

async fn measure_case(
    site: &Site,
    scene: &Scene,
    count: usize,
    kinds: &[Client],
    window: Duration,
) -> anyhow::Result<Figures> {
    // The server must first be rid of the last case's clients.
    sleep(window / 3).await;
    site.reset_peak_memory()?;
    let (start, cpu_seconds) = (Instant::now(), site.cpu_seconds());
    // On a runtime of their own, so that the other clients' work is not counted as the server's delay.
    let (own_scene, (stop, stopped)) = (scene.clone(), oneshot::channel());
    let writes = spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(time_writes(&own_scene, stopped))
    });
    let (mut clients, (begun, answered)) = (JoinSet::new(), mpsc::unbounded_channel());
    for (number, &kind) in kinds.iter().cycle().take(count).enumerate() {
        clients.spawn(kind.run(scene.clone(), number, begun.clone()));
    }
    let mut cut_off = 0;
    for _ in 0..MAX_WINDOWS {
        sleep(window).await;
        while let Some(ended) = clients.try_join_next() {
            cut_off += usize::from(ended?.is_err());
        }
        if answered.len() == count || clients.is_empty() {
            break;
        }
    }
    drop(stop);
    let times = writes.await??;
    let cpu = (site.cpu_seconds() - cpu_seconds) / start.elapsed().as_secs_f64() * 100.0;
    Ok(Figures::from([
        ("length", start.elapsed().as_secs_f64()),
        ("memory", site.memory_mib(Process::peak_rss_mib)),
        ("cpu", cpu),
        ("write_median", percentile(times.clone(), 50)),
        ("write_p99", percentile(times.clone(), 99)),
        ("write_max", percentile(times, 100)),
        ("answered", answered.len() as f64),
        ("cut_off", cut_off as f64),
    ]))
}

/// A renewal is a write that passes the queue, the lock and the disk, and makes no other work.
async fn time_writes(
    scene: &Scene,
    mut stopped: oneshot::Receiver<()>,
) -> anyhow::Result<Vec<f64>> {
    let mut scheduler = SchedulerServiceClient::new(scene.admin.connect().await?);
    let mut times = Vec::new();
    while times.is_empty() || stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
        let request = RenewLeaseRequest { id: scene.lease.clone(), ..Default::default() };
        let start = Instant::now();
        scheduler.renew_lease(request).await?;
        times.push(ms_since(start));
        sleep(WRITE_EVERY).await;
    }
    Ok(times)
}

impl Client {
    /// It tells `begun` of its first answer.
    async fn run(self, scene: Scene, number: usize, begun: Begun) -> anyhow::Result<()> {
        let connect = || scene.admin.connect();
        let node = node_name(number % scene.leased_nodes);
        let lease = |demand| AcquireLeaseRequest {
            demand: Some(Demand { gpus_per_node: 1, ..demand }),
            ttl_ms: DAY,
            idempotency_key: number.to_string(),
            ..AcquireLeaseRequest::default()
        };
        match self {
            Gpus | Past => {
                let at_ms = matches!(self, Past).then_some(scene.past_ms + number as i64);
                let request = ListGpusRequest {
                    selection: Some(Selection { at_ms, ..Selection::default() }),
                };
                let mut client = FleetServiceClient::new(connect().await?);
                read_slowly(client.list_gpus(request).await?, begun).await
            }
            Events => {
                let mut client = HistoryServiceClient::new(connect().await?);
                read_slowly(client.list_events(ListEventsRequest::default()).await?, begun).await
            }
            Metrics => {
                let token = scene.admin.token.as_ref().map(|token| token.reveal());
                let request = super::http::client()?.get(&scene.metrics_url);
                let page = request.bearer_auth(token.unwrap_or_default()).send().await?;
                let mut page = page.error_for_status()?;
                begun.send(())?;
                while page.chunk().await?.is_some() {
                    sleep(READ_EVERY).await;
                }
                Ok(())
            }
            Waiter => {
                let request = Some(lease(Demand { node, ..Demand::default() }));
                let request = WaitForLeaseRequest { request, since_ms: None };
                let mut client = SchedulerServiceClient::new(connect().await?);
                read_slowly(client.wait_for_lease(request).await?, begun).await
            }
            Poller => {
                let request =
                    lease(Demand { filter: format!("node = {node}"), ..Demand::default() });
                let (mut client, mut begun) =
                    (SchedulerServiceClient::new(connect().await?), Some(begun));
                loop {
                    let code =
                        client.acquire_lease(request.clone()).await.err().map(|it| it.code());
                    ensure!(code == Some(Code::ResourceExhausted), "a leased GPU is not refused");
                    begun.take().map(|begun| begun.send(())).transpose()?;
                    sleep(READ_EVERY).await;
                }
            }
        }
    }
}

type Begun = mpsc::UnboundedSender<()>;

async fn read_slowly<T>(mut parts: Response<Streaming<T>>, begun: Begun) -> anyhow::Result<()> {
    parts.get_mut().message().await?;
    begun.send(())?;
    while parts.get_mut().message().await?.is_some() {
        sleep(READ_EVERY).await;
    }
    Ok(())
}
