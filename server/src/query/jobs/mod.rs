//! Jobs as people see them: each is put together from what it held in each node.

mod details;
mod list;

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

pub(crate) use details::{JobDetails, MARGIN};
use gpuinv_model::{
    fields::{JobRow, NodeRow},
    text::natural_order,
    time::DAY,
};
use gpuinv_proto::v1::{Holder, JobKind, NodeFacts};
pub(crate) use list::JobList;

use super::Row;
use crate::state::{
    Fleet, Ledger,
    jobs::{Job, JobGpu, Share},
};

/// Slurm uses an id again in the end. A requeued job mostly runs again sooner than this.
const MAX_REQUEUE_WAIT: i64 = 7 * DAY;

/// A job on one node, with that node's name at the time.
pub(crate) type JobPart = (String, Job);

/// The row from which a job's fields are read.
pub(super) fn job_row<'a>(ledger: &'a Ledger, job: &'a JobRow<'a>) -> Row<'a> {
    static NO_FACTS: LazyLock<NodeFacts> = LazyLock::new(NodeFacts::default);
    static NO_NODE: LazyLock<NodeRow> = LazyLock::new(|| NodeRow::new("", &NO_FACTS));
    Row { job: Some(job), ..Row::new(ledger, &NO_NODE) }
}

/// The slot that a card had in a node at a time.
fn slot_at<'a>(ledger: &'a Ledger, card: u64, node: &str, time_ms: i64) -> Option<&'a str> {
    let mut stays = ledger.card(card)?.stays.iter().filter(|stay| stay.node == node);
    let stay = stays.clone().rfind(|stay| stay.since_ms <= time_ms).or_else(|| stays.next())?;
    Some(&stay.slot)
}

/// Whether a part was last seen running, in a node that is now stale and still has its cards.
fn may_still_run(fleet: &Fleet, (node, job): &JobPart, now_ms: i64) -> bool {
    let is_there = |gpu: &JobGpu| {
        let stay = fleet.ledger.card(gpu.card).and_then(|card| card.stays.last());
        stay.is_some_and(|stay| stay.node == *node)
    };
    let is_open = |it: &Job| {
        it.start_ms == job.start_ms && it.key() == job.key() && it.held_gpus().any(is_there)
    };
    let live = fleet.view(node, now_ms).filter(|node| node.stale).and_then(|node| node.live);
    live.is_some_and(|live| live.jobs.iter().any(is_open))
}

/// The jobs in the nodes' live state, which are newer than their rows in the store.
pub(crate) struct LiveJobs(HashMap<i64, Vec<JobPart>>);

impl LiveJobs {
    /// With a key, only the jobs that have it.
    pub(crate) fn new(fleet: &Fleet, key: Option<i64>, now_ms: i64) -> Self {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (node, live) in fleet.live.nodes() {
            let is_wanted =
                |job: &&Job| !job.gpus.is_empty() && key.is_none_or(|key| job.key() == key);
            for job in live.jobs.iter().filter(is_wanted) {
                // A silent node's jobs are known to have run only up to its last tick.
                let is_unseen = job.holder.kind() != JobKind::Lease
                    && fleet.view(node, now_ms).is_none_or(|node| node.stale);
                let seen_ms = live.last_seen_ms.filter(|_| is_unseen);
                let end_ms = job.end_ms.or(seen_ms).map(|end_ms| end_ms.max(job.start_ms));
                by_key
                    .entry(job.key())
                    .or_default()
                    .push((node.to_owned(), Job { end_ms, ..job.as_stored() }));
            }
        }
        Self(by_key)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &JobPart> {
        self.0.values().flatten()
    }

    fn has(&self, (node, job): &JobPart) -> bool {
        let mut own = self.0.get(&job.key()).into_iter().flatten();
        own.any(|(other_node, other)| other_node == node && other.start_ms == job.start_ms)
    }

    /// The jobs with these keys. `stored` has all of their rows.
    pub(crate) fn merge(&self, keys: &[i64], mut stored: Vec<JobPart>) -> Vec<WholeJob> {
        stored.retain(|part| !self.has(part));
        stored.extend(keys.iter().filter_map(|key| self.0.get(key)).flatten().cloned());
        stored.sort_by_cached_key(|(node, job)| (job.key(), job.start_ms, node.clone()));
        let mut jobs = Vec::<WholeJob>::new();
        for part in stored {
            let alike = jobs.iter_mut().rev().take_while(|job| job.holder.job == part.1.holder.job);
            match alike.into_iter().find(|job| job.goes_on_with(&part.1)) {
                Some(job) => job.add(part),
                None => jobs.push(WholeJob::from(part)),
            }
        }
        jobs
    }
}

pub(crate) struct WholeJob {
    holder: Holder,
    /// Never empty.
    parts: Vec<JobPart>,
    pub start_ms: i64,
    /// `i64::MAX` while it runs.
    pub end_ms: i64,
}

impl From<JobPart> for WholeJob {
    fn from(part: JobPart) -> Self {
        let (start_ms, end_ms) = (part.1.start_ms, part.1.end_ms.unwrap_or(i64::MAX));
        Self { holder: Holder::clone(&part.1.holder), parts: vec![part], start_ms, end_ms }
    }
}

impl WholeJob {
    /// Two Slurm clusters can give one id to jobs of different users.
    fn goes_on_with(&self, later: &Job) -> bool {
        let users = self.holder.user.as_ref().zip(later.holder.user.as_ref());
        let is_anothers =
            self.holder.kind() == JobKind::Slurm && users.is_some_and(|(a, b)| a != b);
        self.holder.kind == later.holder.kind
            && !is_anothers
            && later.start_ms.saturating_sub(self.end_ms) <= MAX_REQUEUE_WAIT
    }

    fn add(&mut self, part: JobPart) {
        let (ours, theirs) = (&mut self.holder, &part.1.holder);
        ours.user = ours.user.take().or_else(|| theirs.user.clone());
        ours.account = ours.account.take().or_else(|| theirs.account.clone());
        ours.name = ours.name.take().or_else(|| theirs.name.clone());
        self.end_ms = self.end_ms.max(part.1.end_ms.unwrap_or(i64::MAX));
        self.parts.push(part);
    }

    /// The names that its nodes had at the time.
    pub(crate) fn nodes(&self) -> BTreeSet<&str> {
        self.parts.iter().map(|(node, _)| node.as_str()).collect()
    }

    /// `None` if it was last seen running, in nodes that are now stale.
    fn is_running(&self, fleet: &Fleet, now_ms: i64) -> Option<bool> {
        let is_running = self.end_ms == i64::MAX;
        (is_running || !self.parts.iter().any(|part| may_still_run(fleet, part, now_ms)))
            .then_some(is_running)
    }

    fn row<'a>(&'a self, fleet: &'a Fleet, now_ms: i64) -> JobRow<'a> {
        let (ledger, running) = (&fleet.ledger, self.is_running(fleet, now_ms));
        let gpus = self.parts.iter().flat_map(|(_, job)| &job.gpus);
        let mut nodes =
            Vec::from_iter(self.nodes().into_iter().map(|node| ledger.present_name(node)));
        nodes.sort_by(|a, b| natural_order(a, b));
        nodes.dedup();
        let peak_mib = gpus.clone().filter_map(|gpu| gpu.memory_peak_mib).max();
        JobRow {
            holder: &self.holder,
            nodes,
            gpus: BTreeSet::from_iter(gpus.clone().map(|gpu| gpu.device())).len(),
            start_ms: self.start_ms,
            running,
            end_ms: (running == Some(false)).then_some(self.end_ms),
            elapsed_ms: (self.end_ms.min(now_ms) - self.start_ms).max(0),
            usage: gpus.map(|gpu| gpu.total).sum::<Share>().usage(),
            memory_peak_bytes: peak_mib.map(|mib| i64::from(mib) << 20),
            faults: self.parts.iter().fold(0, |sum, (_, job)| sum.saturating_add(job.faults)),
        }
    }
}
