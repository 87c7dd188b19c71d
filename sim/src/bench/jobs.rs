//! Questions about a month of jobs.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use anyhow::ensure;
use fastrand::Rng;
use gpuinv_agent::SimulatedNode;
use gpuinv_model::{
    Metric, Readings, Table,
    tick::Device,
    time::{DAY, HOUR, now_ms},
};
use gpuinv_program::note;
use gpuinv_proto::{
    Connection,
    v1::{
        AllocatedDevice, Allocation, GetJobRequest, Holder, JobKind, ListJobsRequest,
        MakeReportRequest, ReportKind, history_service_client::HistoryServiceClient,
        job_service_client::JobServiceClient,
    },
};

use super::{
    Figures, Load,
    audit::PREFIX,
    site::{Database, Site},
    storage,
    timing::median_ms,
};
use crate::{life::Life, recording};

/// How the nodes' GPUs are grouped. Each group runs one job after another.
const GROUPS: [&[usize]; 4] = [&[8], &[4, 4], &[4, 2, 2], &[2, 2, 1, 1, 1, 1]];
/// With 2,000 nodes this makes a million jobs.
const JOB_LENGTH: Range<i64> = HOUR / 6..HOUR * 17 / 2;
const USERS: u32 = 500;
const ACCOUNTS: u32 = 40;
/// The first job of up to this many nodes is one job.
const WIDE_JOB_NODES: usize = 64;
const WIDE_JOB: u32 = 10_000_000;

struct Node {
    agent: SimulatedNode,
    /// The slots of each group, and when its last job ended.
    groups: Vec<(Vec<String>, i64)>,
}

pub(super) async fn measure(load: Load) -> anyhow::Result<Figures> {
    note("Jobs: storing a month");
    let site = Site::start(Database::Sqlite, &[]).await?;
    let (connection, joining) = (site.admin()?.connect().await?, site.joining().await?);
    let since_ms = now_ms() / HOUR * HOUR - 30 * DAY - HOUR;
    let mut nodes = Vec::new();
    for (number, Life { machine, .. }) in Life::uniform(PREFIX, load.nodes).enumerate() {
        let (name, interval) = (machine.name.clone(), Duration::from_secs(86_400));
        let mut agent = SimulatedNode::start(joining.clone(), name, BTreeMap::new(), interval);
        agent.observe(&recording::render(&machine))?;
        let mut slots = machine.seats.iter().map(|seat| seat.address.to_string());
        let group = |&size| (slots.by_ref().take(size).collect(), since_ms);
        nodes.push(Node {
            agent,
            groups: GROUPS[number % GROUPS.len()].iter().map(group).collect(),
        });
    }
    // A node that ticks once a day has the same rows as any other.
    let (mut rng, mut last_job, mut job_gpus) = (Rng::with_seed(1), WIDE_JOB, 0);
    for time_ms in (-1..=30).map(|day| since_ms + day * DAY) {
        for (number, node) in nodes.iter_mut().enumerate() {
            let mut allocations = Vec::new();
            for (slots, free_ms) in &mut node.groups {
                while *free_ms < time_ms {
                    let is_wide = *free_ms == since_ms && number < WIDE_JOB_NODES;
                    last_job += u32::from(!is_wide);
                    let period = *free_ms..(*free_ms + rng.i64(JOB_LENGTH)).min(time_ms);
                    allocations.push(allocation(
                        if is_wide { WIDE_JOB } else { last_job },
                        slots,
                        &period,
                    ));
                    (*free_ms, job_gpus) = (period.end + 1000, job_gpus + slots.len());
                }
            }
            *node.agent.allocations() = allocations;
            node.agent.tick(time_ms, |device| read(device, &mut rng));
        }
        for node in &nodes {
            node.agent.delivered().await;
        }
    }

    // One more tick seals the last day.
    for node in &mut nodes {
        node.agent.allocations().clear();
        node.agent.tick(now_ms(), |device| read(device, &mut rng));
    }
    for node in &nodes {
        node.agent.delivered().await;
    }

    let (usage, _) = median_ms(|| usage(connection.clone(), since_ms)).await?;
    let (details, _) = median_ms(|| details(connection.clone())).await?;
    let (list, _) = median_ms(|| newest(connection.clone())).await?;
    let bytes =
        storage::table_bytes(&site, "jobs").await? + storage::table_bytes(&site, "shares").await?;
    Ok([
        ("month_usage", usage),
        ("job_details", details),
        ("newest_jobs", list),
        ("job_bytes", bytes / job_gpus as f64),
        ("jobs", f64::from(last_job - WIDE_JOB) / 1e6),
    ]
    .into())
}

fn allocation(job: u32, slots: &[String], period: &Range<i64>) -> Allocation {
    let user = Rng::with_seed(job.into()).u32(..USERS);
    let holder = Holder {
        kind: JobKind::Slurm.into(),
        job: Some(job.to_string()),
        user: Some(format!("user{user}")),
        account: Some(format!("project{}", user % ACCOUNTS)),
        name: None,
    };
    let device = |slot: &String| AllocatedDevice { slot: slot.clone(), partition: None };
    Allocation {
        id: fastrand::u64(1..),
        holder: Some(holder),
        devices: slots.iter().map(device).collect(),
        start_ms: period.start,
        end_ms: Some(period.end),
    }
}

fn read(device: Device, rng: &mut Rng) -> Readings {
    let ranges = [
        (Metric::Util, 60.0..100.0),
        (Metric::SmActive, 30.0..90.0),
        (Metric::Power, 300.0..700.0),
        (Metric::SmClock, 1900.0..1980.0),
        (Metric::MemoryUsed, 2e10..7e10),
    ];
    let values = ranges.map(|(metric, range): (Metric, Range<f64>)| {
        (metric, metric.from_unit(range.start + rng.f64() * (range.end - range.start)))
    });
    values.into_iter().filter(|_| matches!(device, Device::Gpu(_))).collect()
}

async fn usage(connection: Connection, since_ms: i64) -> anyhow::Result<()> {
    let request = MakeReportRequest {
        kind: ReportKind::Usage.into(),
        group_by: vec!["user".to_owned(), "account".to_owned()],
        since_ms: Some(since_ms),
        ..MakeReportRequest::default()
    };
    let mut parts = HistoryServiceClient::new(connection).make_report(request).await?.into_inner();
    let mut table = Table::default();
    while let Some(part) = parts.message().await? {
        table.append(part.table.unwrap_or_default());
    }
    ensure!(
        (2..=USERS as usize + 1).contains(&table.rows.len()),
        "the report has {} rows",
        table.rows.len()
    );
    Ok(())
}

async fn details(connection: Connection) -> anyhow::Result<()> {
    let request = GetJobRequest { job: WIDE_JOB.to_string() };
    let (mut parts, mut cards) =
        (JobServiceClient::new(connection).get_job(request).await?.into_inner(), 0);
    while let Some(part) = parts.message().await? {
        cards += part.cards.map_or(0, |cards| cards.rows.len());
    }
    ensure!(cards >= 8, "the job has {cards} cards");
    Ok(())
}

async fn newest(connection: Connection) -> anyhow::Result<()> {
    let request = ListJobsRequest { limit: Some(100), ..ListJobsRequest::default() };
    let (mut parts, mut jobs) =
        (JobServiceClient::new(connection).list_jobs(request).await?.into_inner(), 0);
    while let Some(part) = parts.message().await? {
        jobs += part.table.map_or(0, |table| table.rows.len());
    }
    ensure!(jobs == 100, "the list has {jobs} jobs");
    Ok(())
}
