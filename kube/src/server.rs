//! Follows the gpuinv server.
//!
//! It polls, because the scheduler's watch has neither findings nor nodes without GPUs. While the
//! ledger's revision stays the same, a poll is one list of findings. When it moves, only the
//! withheld GPUs are read, since a busy fleet's revision moves all the time.

use std::{cmp::Reverse, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use gpuinv_client::{Client, ConnectionArgs};
use gpuinv_model::{Table, Value};
use gpuinv_proto::v1::{
    Finding, Health, ListFindingsRequest, Muting, Obstacle, QueryRequest, Selection, Source,
    Subject,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{error, info};

use crate::fleet::{Cause, Fleet, FleetNode, Gpu};

const POLL_EVERY: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that restarts within this time does not make every node unknown.
const GRACE: Duration = Duration::from_secs(5);
/// All GPUs are read this often, and whenever a node's count of them changes.
const LIST_EVERY: Duration = Duration::from_secs(60);
const WITHHELD: &str = "health = critical or cordoned or obstacles = retired";

#[derive(Clone, PartialEq)]
pub(crate) enum View {
    /// There is no answer, but one may still come within the grace period.
    Waiting,
    Current(Arc<Fleet>),
    Lost,
}

struct Session {
    client: Client,
    fleet: Arc<Fleet>,
    /// The revision that the fleet was last read at.
    revision: Option<u64>,
    next_list: Instant,
}

pub(crate) async fn follow(server: &ConnectionArgs, views: watch::Sender<View>) -> Infallible {
    let (mut session, mut last_answer, mut last_failure) = (None, Instant::now(), String::new());
    loop {
        let answer = timeout(POLL_TIMEOUT, poll(server, &mut session)).await;
        let view = match answer.context("it does not answer").flatten() {
            Ok(fleet) => {
                last_answer = Instant::now();
                last_failure.clear();
                View::Current(fleet)
            }
            Err(failure) => {
                session = None;
                let failure = format!("{failure:#}");
                if failure != last_failure {
                    error!("no data from the gpuinv server, so no taint changes: {failure}");
                    last_failure = failure;
                }
                if last_answer.elapsed() < GRACE { View::Waiting } else { View::Lost }
            }
        };
        if view != *views.borrow() {
            views.send_replace(view);
        }
        sleep(POLL_EVERY).await;
    }
}

async fn poll(
    server: &ConnectionArgs,
    session: &mut Option<Session>,
) -> anyhow::Result<Arc<Fleet>> {
    let session = match session {
        Some(session) => session,
        None => session.insert(Session {
            // This reads the token's file again, so a new token needs no restart.
            client: Client::connect(server.accesses()?).await?,
            fleet: Arc::default(),
            revision: None,
            next_list: Instant::now(),
        }),
    };
    let (revision, findings) = read_findings(&session.client).await?;
    let is_list_due = Instant::now() >= session.next_list;
    if session.revision != Some(revision) || is_list_due {
        let known = (!is_list_due).then_some(&*session.fleet);
        let fleet = read_fleet(&session.client, known, findings).await?;
        // The controller shares the old one, which saves memory.
        if fleet != *session.fleet {
            session.fleet = fleet.into();
        }
    }
    if is_list_due {
        session.next_list = Instant::now() + LIST_EVERY;
    }
    if session.revision.replace(revision).is_none() {
        info!("following the gpuinv server at {}", session.client.access());
    }
    Ok(session.fleet.clone())
}

async fn read_findings(client: &Client) -> anyhow::Result<(u64, Vec<Finding>)> {
    // A cordon mutes a finding, which still counts.
    let request = ListFindingsRequest { include_muted: true, ..Default::default() };
    let parts = client.parts(client.fleet().list_findings(request)).await?;
    let revision = parts.first().context("its answer is empty")?.revision;
    let mut findings: Vec<_> = parts.into_iter().flat_map(|part| part.findings).collect();
    findings.retain(|finding| matches!(finding.muting(), Muting::Unspecified | Muting::Cordoned));
    // A server that cannot write still answers, but with old data.
    let is_of_failed_server =
        |finding: &&Finding| finding.node.is_empty() && finding.severity() == Health::Critical;
    if let Some(finding) = findings.iter().find(is_of_failed_server) {
        bail!("{}", finding.summary);
    }
    findings.sort_by_cached_key(|finding| {
        (Reverse(finding.severity), finding.pci.clone(), finding.rule.clone(), finding.port.clone())
    });
    Ok((revision, findings))
}

/// Takes the GPUs' names from `known`, if it has them all.
async fn read_fleet(
    client: &Client,
    known: Option<&Fleet>,
    findings: Vec<Finding>,
) -> anyhow::Result<Fleet> {
    let (mut fleet, mut knows_all_gpus) = (Fleet::new(), true);
    let columns = ["name", "stale", "paused", "gpu_count", "failing_sources"];
    read_rows(client, Subject::Nodes, "", columns, |[name, stale, paused, gpu_count, failing]| {
        let name = name.to_string();
        let old = known.and_then(|known| known.get(&name)).map_or(&[][..], |node| &node.gpus);
        knows_all_gpus &= gpu_count == old.len().into();
        let node = FleetNode {
            stale: stale != Value::Flag(false),
            paused: paused == Value::Flag(true),
            is_blind: [Source::Nvml, Source::Sysfs].iter().any(|it| has(&failing, it.name())),
            gpus: old.iter().map(|gpu| Gpu { withheld: None, ..gpu.clone() }).collect(),
            findings: Vec::new(),
        };
        fleet.insert(name, node);
    })
    .await?;
    if !knows_all_gpus {
        fleet.values_mut().for_each(|node| node.gpus.clear());
    }
    let filter = if knows_all_gpus { WITHHELD } else { "" };
    let columns = ["node", "pci", "uuid", "card", "obstacles"];
    read_rows(client, Subject::Gpus, filter, columns, |[node, pci, uuid, card, obstacles]| {
        let Some(node) = fleet.get_mut(&node.to_string()) else { return };
        let name = [&pci, &uuid].into_iter().find(|it| it.is_known()).unwrap_or(&card).to_string();
        let uuid = uuid.is_known().then(|| uuid.to_string());
        let gpu = Gpu { name, uuid, withheld: cause(&obstacles) };
        match node.gpus.iter_mut().find(|old| old.name == gpu.name) {
            Some(old) => *old = gpu,
            None => node.gpus.push(gpu),
        }
    })
    .await?;
    for finding in findings {
        if let Some(node) = fleet.get_mut(&finding.node) {
            node.findings.push(finding);
        }
    }
    Ok(fleet)
}

fn cause(obstacles: &Value) -> Option<Cause> {
    let causes = [
        (Obstacle::Unhealthy, Cause::Unhealthy),
        (Obstacle::Cordoned, Cause::Cordoned),
        (Obstacle::Retired, Cause::Cordoned),
    ];
    causes.into_iter().find(|(obstacle, _)| has(obstacles, obstacle.name())).map(|(_, cause)| cause)
}

fn has(list: &Value, name: String) -> bool {
    matches!(list, Value::List(items) if items.contains(&name.into()))
}

/// One part at a time, so that the whole table is never in memory.
async fn read_rows<const N: usize>(
    client: &Client,
    subject: Subject,
    filter: &str,
    columns: [&str; N],
    mut on_row: impl FnMut([Value; N]),
) -> anyhow::Result<()> {
    let columns = columns.map(str::to_owned).into();
    let selection = Some(Selection { filter: filter.to_owned(), ..Default::default() });
    let request =
        QueryRequest { subject: subject.into(), selection, columns, ..Default::default() };
    let mut parts = client.call(client.fleet().query(request)).await?;
    let mut table = Table::default();
    while let Some(part) = client.next(&mut parts).await? {
        table.append(part.table.unwrap_or_default());
        for row in table.rows.drain(..) {
            on_row(
                row.try_into().ok().context("its answer has other columns than were asked for")?,
            );
        }
    }
    Ok(())
}
