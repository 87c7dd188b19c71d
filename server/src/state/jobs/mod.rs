//! The jobs of one node, and their shares of its GPUs.
//!
//! A job is known from a *claim* (a Slurm allocation, a lease or a declared pod), which has exact
//! times, or from its processes. `ingest::jobs` turns both into steps of the journal. Each tick then
//! splits what it counted for a card among the jobs that held the card meanwhile: see `split`.
//!
//! Sealing writes each job's row again, and adds its shares to the rows of their hours and days.
//!
//! # Invariants
//!
//! - The shares of a card never add up to more than the card used, but for rounding to joules. The rest is nobody's.
//! - A job stays in the live state until the node's ticks have passed its end, so a backlog finds it.
//! - A seal changes no answer, so readers get the live state as rounded as its rows will be.
//! - A job's node, start and [`Job::key`] identify its row. The live state overrides that row.

mod intervals;
mod rows;
mod share;
mod split;

use std::{collections::BTreeMap, ops::Range};

use gpuinv_proto::v1::{Holder, JobKind, Process};
#[cfg(test)]
pub(crate) use intervals::MAX_INTERVALS;
pub(super) use split::Splitter;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use super::stored::{CardShare, Job, JobGpu, JobShares, NodeShares, Share};
use super::{journal::NodeLive, stored::SharesRow};
use crate::series::{MAX_TICK_GAP, Packed, Sums};

/// A job whose processes return within this time goes on as the same one.
const MAX_PAUSE: i64 = MAX_TICK_GAP;
/// With more jobs than this, a node is sealed and keeps only those that run.
pub(crate) const MAX_LIVE_JOBS: usize = 2048;

/// The hash by which the store finds a job's id.
pub(crate) fn job_key(id: &str) -> i64 {
    xxh3_64(id.to_lowercase().as_bytes()) as i64
}

/// What tells a holder from others: its kind, and its job or else its user.
pub(crate) type Identity<'a> = (JobKind, &'a str);

pub(crate) fn identity(holder: &Holder) -> Identity<'_> {
    (holder.kind(), holder.job.as_deref().unwrap_or(holder.user()))
}

/// Slurm may run inside a pod, so its job goes first.
pub(crate) fn identity_of_process(process: &Process) -> Identity<'_> {
    match (&process.slurm_job, &process.pod) {
        (Some(job), _) => (JobKind::Slurm, job),
        (None, Some(pod)) => (JobKind::Pod, pod),
        (None, None) => (JobKind::Process, process.user()),
    }
}

impl Job {
    pub(crate) fn identity(&self) -> Identity<'_> {
        identity(&self.holder)
    }

    pub(crate) fn key(&self) -> i64 {
        match &self.holder.job {
            Some(id) => job_key(id),
            None => !job_key(self.holder.user()),
        }
    }

    /// When it held one of its GPUs. The end is `i64::MAX` while it still does.
    pub(crate) fn period_of(&self, gpu: &JobGpu) -> Range<i64> {
        gpu.period(self.start_ms, self.end_ms)
    }

    pub(crate) fn held_gpus(&self) -> impl Iterator<Item = &JobGpu> {
        self.gpus.iter().filter(|gpu| self.end_ms.or(gpu.until_ms).is_none())
    }

    /// What its row gives back: rounded, and without what only the live state needs.
    pub(crate) fn as_stored(&self) -> Self {
        let lean = |gpu: &JobGpu| JobGpu {
            since_ms: if gpu.since_ms > self.start_ms { gpu.since_ms } else { 0 },
            until_ms: gpu.until_ms.filter(|&until_ms| Some(until_ms) != self.end_ms),
            total: gpu.total.rounded(),
            hours: Vec::new(),
            working_clock_mhz: gpu.working_clock_mhz.round(),
            estimated_mj: 0,
            last_weight: 0.0,
            ..*gpu
        };
        let gpus = self.gpus.iter().map(lean).collect();
        Self { holder: self.holder.clone(), claim: 0, gpus, declared_ms: 0, ..*self }
    }

    pub(crate) fn to_row(&self) -> Vec<u8> {
        let mut job = self.as_stored();
        job.gpus.iter_mut().for_each(|gpu| gpu.total = gpu.total.in_large_units());
        Packed::pack_message(&job)
    }

    /// `None` for a damaged row.
    pub(crate) fn from_row(row: &[u8]) -> Option<Self> {
        let mut job: Self = Packed::unpack_message(row)?;
        job.gpus.iter_mut().for_each(|gpu| gpu.total = gpu.total.in_small_units());
        Some(job)
    }

    /// `ticked_ms` is the time up to which the node's ticks have been split.
    fn apply(&mut self, change: &Self, ticked_ms: i64) {
        if change.end_ms.is_none()
            && let Some(end_ms) = self.end_ms
        {
            self.gpus.iter_mut().for_each(|gpu| gpu.until_ms = gpu.until_ms.or(Some(end_ms)));
        }
        self.holder = change.holder.clone();
        self.end_ms = change.end_ms.map(|end_ms| end_ms.max(self.start_ms));
        self.faults = self.faults.saturating_add(change.faults);
        self.declared_ms = self.declared_ms.max(change.declared_ms);
        for new in &change.gpus {
            // An earlier period that still waits for its ticks must keep its times.
            let is_same = |old: &&mut JobGpu| {
                old.device() == new.device()
                    && old.until_ms.is_none_or(|until_ms| until_ms <= ticked_ms)
            };
            match self.gpus.iter_mut().rev().find(is_same) {
                Some(old) if old.until_ms.is_none() => old.until_ms = new.until_ms,
                Some(old) => (old.since_ms, old.until_ms) = (new.since_ms, new.until_ms),
                None => self.gpus.push(new.clone()),
            }
        }
    }
}

impl JobGpu {
    pub(crate) fn device(&self) -> (u64, Option<u32>) {
        (self.card, self.gpu_instance)
    }

    fn period(&self, start_ms: i64, end_ms: Option<i64>) -> Range<i64> {
        self.since_ms.max(start_ms)..self.until_ms.or(end_ms).unwrap_or(i64::MAX)
    }
}

impl NodeLive {
    /// Jobs that ended before this time are only in the store, or will be after the next seal.
    pub(crate) fn jobs_kept_since_ms(&self) -> i64 {
        self.last_seen_ms.map_or(0, |seen_ms| seen_ms - MAX_PAUSE)
    }

    pub(super) fn apply_job(&mut self, change: &Job) {
        let is_same = |job: &&mut Job| {
            let goes_on = job.end_ms.is_none_or(|end_ms| change.start_ms - end_ms <= MAX_PAUSE);
            job.claim == change.claim
                && job.identity() == change.identity()
                && (job.claim != 0 || goes_on)
        };
        if let Some(job) = self.jobs.iter_mut().rev().find(is_same) {
            return job.apply(change, self.last_seen_ms.unwrap_or(0));
        }
        let mut new = change.clone();
        while self.jobs.iter().any(|job| job.start_ms == new.start_ms && job.key() == new.key()) {
            new.start_ms -= 1;
        }
        self.jobs.push(new);
    }

    /// Forgets what a seal has written.
    pub(super) fn clear_jobs(&mut self) {
        let is_full = self.jobs.len() >= MAX_LIVE_JOBS;
        let since_ms = if is_full { i64::MAX } else { self.jobs_kept_since_ms() };
        self.jobs.retain(|job| job.end_ms.is_none_or(|end_ms| end_ms >= since_ms));
        self.jobs.iter_mut().flat_map(|job| &mut job.gpus).for_each(|gpu| gpu.hours = Vec::new());
    }

    /// Who holds a card now.
    pub(crate) fn holders(&self, card: u64) -> Vec<&Holder> {
        let holds = |job: &&Job| job.held_gpus().any(|gpu| gpu.card == card);
        self.jobs.iter().filter(holds).map(|job| &*job.holder).collect()
    }

    /// The jobs' shares since the last seal.
    pub(crate) fn shares_by_hour(&self) -> BTreeMap<i64, NodeShares> {
        let mut hours = BTreeMap::<_, NodeShares>::new();
        for job in &self.jobs {
            for hour in job.gpus.iter().flat_map(|gpu| &gpu.hours) {
                let card = CardShare { share: hour.share.share.rounded(), ..hour.share };
                hours.entry(hour.hour_ms).or_default().add_card(&job.holder, &card);
            }
        }
        hours
    }
}

impl NodeShares {
    fn add_card(&mut self, holder: &Holder, new: &CardShare) {
        let at = self.jobs.iter().position(|job| job.holder == *holder).unwrap_or_else(|| {
            self.jobs.push(JobShares { holder: holder.clone(), cards: Vec::new() });
            self.jobs.len() - 1
        });
        let cards = &mut self.jobs[at].cards;
        if !new.merge_into(cards.iter_mut().filter(|old| old.card == new.card)) {
            cards.push(*new);
        }
    }
}

impl Sums for NodeShares {
    fn add(&mut self, other: &Self) {
        for job in &other.jobs {
            job.cards.iter().for_each(|card| self.add_card(&job.holder, card));
        }
    }

    fn for_day(mut self) -> Self {
        self.jobs.iter_mut().flat_map(|job| &mut job.cards).for_each(CardShare::clear_interval);
        self
    }

    fn to_row(&self) -> Vec<u8> {
        Packed::pack_message(&SharesRow::from(self))
    }

    fn from_row(row: &[u8]) -> Option<Self> {
        Packed::unpack_message::<SharesRow>(row)?.into_shares()
    }
}
