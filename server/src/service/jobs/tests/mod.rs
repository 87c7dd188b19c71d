//! Jobs from the agents' messages to the answers, on both databases.

mod attribution;
mod listing;
mod periods;
mod sums;

use std::ops::Range;

use futures_util::TryStreamExt;
use gpuinv_model::{
    Metric,
    time::{DAY, HOUR, MINUTE, SECOND},
};
use gpuinv_test_postgres::Database;

use super::*;
use crate::{
    state::Draft,
    store::writer::Urgency,
    testing::{
        Agent, Place, START_MS, address, deliver, gpu, lines, on_both_databases, open_store,
    },
};

/// Times count from a midnight.
struct World {
    service: Service,
    _place: Place,
}

/// Its GPUs, on the buses from 1, are half busy at 600 W. It ticks each minute.
fn node(name: &str, gpus: u8) -> Agent {
    let gpus = Vec::from_iter((1..=gpus).map(|bus| gpu(bus, &format!("{name}{bus}"))));
    let mut agent = Agent::new(name, gpus);
    agent.node.interval_ms = MINUTE as u32;
    agent.readings[Metric::Power] = Some(600_000);
    agent.readings[Metric::Util] = Some(50);
    agent.readings[Metric::ProcessCount] = Some(0);
    agent
}

fn process(bus: u8, user: &str, job: Option<&str>) -> Process {
    let (user, slurm_job) = (Some(user.to_owned()), job.map(str::to_owned));
    Process { slot: address(bus), user, slurm_job, compute: true, ..Process::default() }
}

fn allocation(job: &str, buses: &[u8], start_ms: i64, end_ms: Option<i64>) -> Allocation {
    let (user, account) = (Some("alice".to_owned()), Some("physics".to_owned()));
    let device = |&bus: &u8| AllocatedDevice { slot: address(bus), partition: None };
    Allocation {
        id: (START_MS + start_ms) as u64,
        holder: Some(Holder {
            kind: JobKind::Slurm.into(),
            job: Some(job.into()),
            user,
            account,
            name: None,
        }),
        devices: buses.iter().map(device).collect(),
        start_ms: START_MS + start_ms,
        end_ms: end_ms.map(|end_ms| START_MS + end_ms),
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn matching(filter: &str) -> ListJobsRequest {
    let selection = Some(Selection { filter: filter.to_owned(), ..Selection::default() });
    ListJobsRequest { selection, ..ListJobsRequest::default() }
}

impl World {
    async fn new(database: Option<Database>) -> Self {
        let (store, writer, place) = open_store(database).await;
        Self { service: Service::new(store, writer, Default::default(), None), _place: place }
    }

    async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> T {
        self.service.writer.write(Urgency::Now, change).await.unwrap()
    }

    /// Makes a change as of a past time.
    async fn write_at<T: Send + 'static>(
        &self,
        time_ms: i64,
        change: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> T {
        self.write(move |draft| {
            let now_ms = std::mem::replace(&mut draft.now_ms, START_MS + time_ms);
            let result = change(draft);
            draft.now_ms = now_ms;
            result
        })
        .await
    }

    async fn send(&self, name: &str, batch: Batch) {
        let name = name.to_owned();
        assert_eq!(self.write(move |draft| deliver(draft, &name, batch)).await.unwrap(), [""; 0]);
    }

    async fn tick(&self, agent: &mut Agent, time_ms: i64) {
        let batch = agent.batch([START_MS + time_ms]);
        self.send(&agent.name, batch).await;
    }

    /// Ticks at the end of each minute of a period.
    async fn run(&self, agent: &mut Agent, period: Range<i64>) {
        let times = (period.start + MINUTE..=period.end).step_by(MINUTE as usize);
        let batch = agent.batch(times.map(|time_ms| START_MS + time_ms));
        self.send(&agent.name, batch).await;
    }

    /// A node that has ticked at midnight.
    async fn join(&self, name: &str, gpus: u8) -> Agent {
        let mut agent = node(name, gpus);
        self.tick(&mut agent, 0).await;
        agent
    }

    async fn list(&self, request: ListJobsRequest) -> Result<(Table, bool), RequestError> {
        let mut parts = self.service.list_jobs(&Caller::default(), request).await?;
        let (mut table, mut truncated) = (Table::default(), false);
        while let Some(part) = parts.try_next().await? {
            table.append(part.table.unwrap());
            truncated = part.truncated;
        }
        Ok((table, truncated))
    }

    async fn jobs(&self, columns: &str) -> Vec<String> {
        let mut rows = lines(&self.list(matching("")).await.unwrap().0, columns);
        rows.sort();
        rows
    }

    /// The job, its cards and its problems.
    async fn job(&self, id: &str) -> Result<[Table; 3], RequestError> {
        let request = GetJobRequest { job: id.to_owned() };
        let mut parts = self.service.get_job(&Caller::default(), request).await?;
        let mut tables = <[Table; 3]>::default();
        while let Some(part) = parts.try_next().await? {
            for (table, part) in tables.iter_mut().zip([part.job, part.cards, part.problems]) {
                table.append(part.unwrap_or_default());
            }
        }
        Ok(tables)
    }

    async fn report(&self, kind: ReportKind, filter: &str, by: &str, period: Range<i64>) -> Table {
        let request = MakeReportRequest {
            kind: kind.into(),
            selection: matching(filter).selection,
            group_by: words(by),
            since_ms: Some(START_MS + period.start),
            until_ms: Some(START_MS + period.end),
            ..MakeReportRequest::default()
        };
        let mut parts = self.service.make_report(&Caller::default(), request).await.unwrap();
        let mut table = Table::default();
        while let Some(part) = parts.try_next().await.unwrap() {
            table.append(part.table.unwrap());
        }
        table
    }

    async fn usage(&self, filter: &str, by: &str, period: Range<i64>) -> Vec<String> {
        let table = self.report(ReportKind::Usage, filter, by, period).await;
        lines(&table, &format!("{by} gpu_hours energy_kwh"))
    }

    /// Deletes what is no longer kept at a time.
    async fn expire(&self, node: &'static str, time_ms: i64) {
        self.write(|draft| draft.seal(node)).await;
        let [keep_samples, keep_rollups] =
            [14, 400].map(|days| std::time::Duration::from_secs(days * 86_400));
        let retention = crate::store::Retention { keep_samples, keep_rollups };
        while self.service.store.delete_expired(retention, START_MS + time_ms).await.unwrap() {}
    }
}
