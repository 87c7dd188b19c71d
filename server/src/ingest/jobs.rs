//! Keeps a node's jobs up to date with its claims and its processes.

use std::collections::BTreeMap;

use gpuinv_model::{
    limits::JOB_TEXT_BYTES,
    text::truncate,
    time::{MINUTE, SECOND},
};
use gpuinv_proto::v1::{Allocation, GpuFacts, Holder, JobKind, NodeStatus, Partition, Process};

use crate::{
    policy::Policy,
    series::MAX_TICK_GAP,
    state::{
        Draft, NodeState,
        jobs::{Identity, Job, JobGpu, MAX_LIVE_JOBS, identity_of_process},
        journal::{NodeLive, Step},
        record::{Lease, Slot},
    },
};

/// Tests count as this user's and account's, so that no person is billed for them.
const DIAG_USER: &str = "gpuinv-diag";
/// A pod's declaration lapses after this long.
const DECLARATION_TTL: i64 = 10 * MINUTE;
/// The kernel logs a fault a moment after it has ended the job.
const FAULT_DELAY: i64 = 2 * SECOND;

/// Applies what a message says of jobs. It comes before the message's tick, which is then theirs.
///
/// Returns whether the jobs have settled: later ticks alone would change none of them.
pub(super) fn update(
    draft: &mut Draft,
    policy: &Policy,
    node: &str,
    time_ms: i64,
    has_tick: bool,
    correct_time: impl Fn(i64) -> i64,
) -> bool {
    let Some(view) = Changes::new(draft, node) else { return false };
    // A tick stands for the time since the one before, so that is when a change counts from.
    let ticked_ms = view.live.last_seen_ms.filter(|_| has_tick).unwrap_or(time_ms).min(time_ms);
    let max_gap_ms = MAX_TICK_GAP.max(2 * i64::from(view.state.facts.interval_ms));
    let since_ms = if time_ms - ticked_ms <= max_gap_ms { ticked_ms } else { time_ms };

    let mut changes = view.allocations(ticked_ms, correct_time);
    changes.extend(view.lapsed_pods(time_ms));
    let leases = view.state.slots.iter().flat_map(|slot| draft.ledger().leases_on(slot.card));
    // A lease from before an upgrade has no job yet.
    let unknown = leases
        .filter_map(|id| draft.ledger().lease(id))
        .filter(|lease| view.claimed((JobKind::Lease, &lease.id), lease.revision).is_none());
    changes.extend(unknown.filter_map(|lease| view.lease(node, lease, None)));
    log(draft, node, changes);

    let Some(view) = Changes::new(draft, node) else { return false };
    let changes = view.processes(policy, since_ms, ticked_ms, time_ms);
    let has_settled = changes.is_empty() && !view.has_claim_that_changes_after(since_ms);
    log(draft, node, changes);
    has_settled
}

/// Begins a lease's job in each of its nodes, or ends it.
pub(crate) fn update_lease(draft: &mut Draft, lease: &Lease, end_ms: Option<i64>) {
    for holds in lease.holds.chunk_by(|a, b| a.node == b.node) {
        let node = &holds[0].node;
        let change = Changes::new(draft, node).and_then(|view| view.lease(node, lease, end_ms));
        log(draft, node, Vec::from_iter(change));
    }
}

/// Counts a fault for the jobs that held a card at its time, or any card of the node. Returns them.
pub(super) fn note_fault(
    draft: &mut Draft,
    node: &str,
    card: Option<u64>,
    time_ms: i64,
) -> Vec<Holder> {
    let struck = struck_jobs(draft, node, card, time_ms);
    let holders = struck.iter().map(|job| Holder::clone(&job.holder)).collect();
    let changes = struck.into_iter().map(|job| Job { faults: 1, ..unchanged(job) }).collect();
    log(draft, node, changes);
    holders
}

/// Counts a failure that only a finding shows. A job that has met a fault has most likely met this one.
pub(crate) fn note_breakdown(draft: &mut Draft, node: &str, card: Option<u64>, time_ms: i64) {
    let struck = struck_jobs(draft, node, card, time_ms).into_iter().filter(|job| job.faults == 0);
    let changes = struck.map(|job| Job { faults: 1, ..unchanged(job) }).collect();
    log(draft, node, changes);
}

fn struck_jobs<'a>(draft: &'a Draft, node: &str, card: Option<u64>, time_ms: i64) -> Vec<&'a Job> {
    let Some(view) = Changes::new(draft, node) else { return Vec::new() };
    let was_struck = |job: &&Job| {
        // Processes that a fault has ended were last seen at the tick before it.
        let unseen_ms = if job.claim == 0 { view.state.facts.interval_ms.into() } else { 0 };
        job.gpus.iter().filter(|gpu| card.is_none_or(|card| card == gpu.card)).any(|gpu| {
            let held = job.period_of(gpu);
            held.start <= time_ms && time_ms - unseen_ms - FAULT_DELAY <= held.end
        })
    };
    let mut struck = Vec::from_iter(view.live.jobs.iter().filter(was_struck));
    struck.sort_by_key(|job| job.identity());
    struck.dedup_by_key(|job| job.identity());
    struck
}

/// Whether each job that a status shows is counted for that time.
pub(super) fn are_counted(
    live: &NodeLive,
    policy: &Policy,
    status: &NodeStatus,
    time_ms: i64,
) -> bool {
    let ran =
        |job: &&Job| job.start_ms <= time_ms && job.end_ms.is_none_or(|end_ms| end_ms >= time_ms);
    let counted = || live.jobs.iter().filter(ran);
    let is_counted = |process: &Process| {
        let is_plain = identity_of_process(process).0 == JobKind::Process;
        counted().any(|job| is_of(process, job) || is_plain && job.holder.kind() == JobKind::Lease)
    };
    status.allocations.iter().all(|it| counted().any(|job| job.claim == it.id))
        && status.processes.iter().filter(|process| policy.occupies(process)).all(is_counted)
}

pub(crate) fn log(draft: &mut Draft, node: &str, changes: Vec<Job>) {
    for change in changes {
        if draft.live().node(node).is_some_and(|live| live.jobs.len() >= MAX_LIVE_JOBS) {
            draft.seal(node);
        }
        draft.log(node, Step::Job(change));
    }
}

/// A change that names a job, and changes nothing.
pub(crate) fn unchanged(job: &Job) -> Job {
    let (holder, claim, start_ms, end_ms) =
        (job.holder.clone(), job.claim, job.start_ms, job.end_ms);
    Job { holder, claim, start_ms, end_ms, ..Job::default() }
}

/// One of a holder's texts, within its limit. An empty one is unknown.
pub(crate) fn holder_text(text: &str) -> Option<String> {
    Some(truncate(text, JOB_TEXT_BYTES).to_owned()).filter(|text| !text.is_empty())
}

/// The devices that a job gets with some partitions of cards. `None` stands for a whole card.
pub(crate) fn job_gpus<'a>(
    devices: impl Iterator<Item = (&'a Slot, Option<&'a Partition>)>,
) -> Vec<JobGpu> {
    let mut gpus = BTreeMap::<_, JobGpu>::new();
    for (slot, partition) in devices {
        let new = job_gpu(slot, partition.and_then(|partition| partition.gpu_instance));
        let gpu = gpus.entry(new.device()).or_insert(new);
        if partition.is_some_and(|partition| partition.gpu_instance.is_none()) {
            let fraction = 1.0 / slot.facts.partitions.len() as f32;
            gpu.fraction = Some((gpu.fraction() + fraction).min(1.0));
        }
    }
    gpus.into_values().collect()
}

fn job_gpu(slot: &Slot, gpu_instance: Option<u32>) -> JobGpu {
    let fraction = gpu_instance.map(|id| instance_fraction(&slot.facts, id));
    JobGpu { card: slot.card, gpu_instance, fraction, ..JobGpu::default() }
}

/// A GPU instance's part of its card: by SMs, else by memory, else by the number of devices.
fn instance_fraction(gpu: &GpuFacts, id: u32) -> f32 {
    let own = gpu.partitions.iter().filter(|partition| partition.gpu_instance == Some(id));
    let sms = own.clone().map(|partition| Some(partition.sm_count? as f32)).sum::<Option<f32>>();
    let bytes = own.filter_map(|partition| partition.memory_bytes).max();
    let by_sms = sms.zip(gpu.sm_count).map(|(part, whole)| part / whole as f32);
    let by_memory = bytes.zip(gpu.memory_bytes).map(|(part, whole)| part as f32 / whole as f32);
    let mut fractions = [by_sms, by_memory].into_iter().flatten();
    let fraction = fractions.find(|&fraction| fraction > 0.0 && fraction <= 1.0);
    fraction.unwrap_or(1.0 / gpu.partitions.len().max(1) as f32)
}

/// Works out the steps that bring a node's jobs up to date.
#[derive(Clone, Copy)]
pub(crate) struct Changes<'a> {
    pub state: &'a NodeState,
    pub live: &'a NodeLive,
}

impl<'a> Changes<'a> {
    pub(crate) fn new(draft: &'a Draft, node: &str) -> Option<Self> {
        let state = draft.ledger().node(node).filter(|state| state.joined)?;
        Some(Self { state, live: draft.live().node(node)? })
    }

    pub(crate) fn claimed(self, identity: Identity, claim: u64) -> Option<&'a Job> {
        self.live.jobs.iter().find(|job| job.claim == claim && job.identity() == identity)
    }

    pub(crate) fn running_claims(self, kind: JobKind) -> impl Iterator<Item = &'a Job> {
        let running = self.live.jobs.iter().filter(|job| job.claim != 0 && job.end_ms.is_none());
        running.filter(move |job| job.holder.kind() == kind)
    }

    /// The beginning of a claim that is not in the live state. It may have been there before, and then
    /// must not take the place of its own row: so it starts after the time that the store has.
    pub(crate) fn begin(self, job: Job) -> Option<Job> {
        let start_ms = job.start_ms.max(self.live.jobs_kept_since_ms());
        job.end_ms.is_none_or(|end_ms| end_ms >= start_ms).then_some(Job { start_ms, ..job })
    }

    fn lease(self, node: &str, lease: &Lease, end_ms: Option<i64>) -> Option<Job> {
        if let Some(job) = self.claimed((JobKind::Lease, &lease.id), lease.revision) {
            return Some(Job { end_ms, ..unchanged(job) });
        }
        let devices = lease.holds.iter().filter(|hold| hold.node == node).filter_map(|hold| {
            let slot = &**self.state.slot_of(hold.card)?;
            let is_held = |it: &&Partition| it.uuid.is_some() && it.uuid == hold.partition;
            Some((slot, slot.facts.partitions.iter().find(is_held)))
        });
        let tester = lease.diag.is_some().then(|| DIAG_USER.to_owned());
        let holder = Holder {
            kind: JobKind::Lease.into(),
            job: Some(lease.id.clone()),
            user: tester.clone().or_else(|| holder_text(&lease.owner)),
            account: tester,
            name: holder_text(&lease.note),
        };
        let (claim, start_ms, gpus) = (lease.revision, lease.since_ms, job_gpus(devices));
        let job = Job { holder: holder.into(), claim, start_ms, end_ms, gpus, ..Job::default() };
        self.begin(job).filter(|job| !job.gpus.is_empty())
    }

    /// An allocation that is no longer listed, as after a reboot, ends at `ticked_ms`.
    fn allocations(self, ticked_ms: i64, correct_time: impl Fn(i64) -> i64) -> Vec<Job> {
        let listed = self.live.status.as_ref().map_or(&[][..], |status| &status.allocations);
        let is_gone = |job: &&Job| !listed.iter().any(|allocation| allocation.id == job.claim);
        let gone = self.running_claims(JobKind::Slurm).filter(is_gone);
        let ended = gone.map(|job| Job { end_ms: Some(ticked_ms), ..unchanged(job) });
        let changed = listed.iter().filter_map(|it| self.allocation(it, &correct_time));
        ended.chain(changed).collect()
    }

    fn allocation(self, allocation: &Allocation, correct_time: impl Fn(i64) -> i64) -> Option<Job> {
        let (holder, claim) = (allocation.holder.as_ref()?, allocation.id);
        let end_ms = allocation.end_ms.map(&correct_time);
        let known = self.claimed((JobKind::Slurm, holder.job()), claim);
        if known.is_some_and(|job| job.end_ms.is_some() == end_ms.is_some()) {
            return None;
        }
        let devices = allocation.devices.iter().filter_map(|device| {
            let slot = &**self.state.slot(&device.slot)?;
            let is_held = |partition: &&Partition| Some(partition.index) == device.partition;
            Some((slot, slot.facts.partitions.iter().find(is_held)))
        });
        let gpus = job_gpus(devices);
        match known {
            Some(job) if end_ms.is_some() => Some(Job { end_ms, ..unchanged(job) }),
            // It is listed again, after an agent that could not read its file.
            Some(job) => Some(Job { end_ms, gpus, ..unchanged(job) }),
            None if gpus.is_empty() => None,
            None => {
                let (holder, start_ms) = (holder.clone().into(), correct_time(allocation.start_ms));
                self.begin(Job { holder, claim, start_ms, end_ms, gpus, ..Job::default() })
            }
        }
    }

    /// Whether a claim begins or ends after a time, or may lapse.
    fn has_claim_that_changes_after(self, time_ms: i64) -> bool {
        let claims = self.live.jobs.iter().filter(|job| job.claim != 0);
        let mut periods = claims.flat_map(|job| job.gpus.iter().map(|gpu| job.period_of(gpu)));
        periods.any(|held| held.start > time_ms || (time_ms + 1..i64::MAX).contains(&held.end))
            || self.running_claims(JobKind::Pod).next().is_some()
    }

    fn lapsed_pods(self, time_ms: i64) -> impl Iterator<Item = Job> {
        self.running_claims(JobKind::Pod).filter_map(move |job| {
            let end_ms = job.declared_ms + DECLARATION_TTL;
            (end_ms < time_ms).then(|| Job { end_ms: Some(end_ms), ..unchanged(job) })
        })
    }

    /// Whether a process is already counted, as part of a claim that held its device during a period.
    /// A plain process belongs to the lease on its device.
    fn is_claimed(self, process: &Process, card: u64, since_ms: i64, until_ms: i64) -> bool {
        let identity = identity_of_process(process);
        let is_its = |job: &&Job| {
            let is_leased = identity.0 == JobKind::Process && job.holder.kind() == JobKind::Lease;
            job.claim != 0 && (is_leased || job.identity() == identity)
        };
        self.live.jobs.iter().filter(is_its).any(|job| {
            job.gpus.iter().any(|gpu| {
                let held = job.period_of(gpu);
                gpu.card == card
                    && gpu.gpu_instance.is_none_or(|id| Some(id) == process.gpu_instance)
                    && held.start <= until_ms
                    && held.end > since_ms
            })
        })
    }

    /// New processes count from `since_ms`, and those that have gone up to `ticked_ms`.
    fn processes(self, policy: &Policy, since_ms: i64, ticked_ms: i64, time_ms: i64) -> Vec<Job> {
        let processes = self.live.status.iter().flat_map(|status| &status.processes);
        let seen = processes.filter(|process| policy.occupies(process)).filter_map(|process| {
            let slot = &**self.state.slot(&process.slot)?;
            (!self.is_claimed(process, slot.card, since_ms, time_ms)).then_some((process, slot))
        });
        let mut seen = Vec::from_iter(seen);
        // A job's first process names its user, and root's are often only helpers.
        let is_of_root = |process: &Process| ["root", "0", ""].contains(&process.user());
        seen.sort_by_key(|(process, _)| (identity_of_process(process), is_of_root(process)));

        let running = self.live.jobs.iter().filter(|job| job.claim == 0 && job.end_ms.is_none());
        let is_gone = |job: &&Job| !seen.iter().any(|(it, _)| is_of(it, job));
        let gone = running.clone().filter(is_gone);
        let mut changes =
            Vec::from_iter(gone.map(|job| Job { end_ms: Some(ticked_ms), ..unchanged(job) }));
        for own in seen.chunk_by(|(a, _), (b, _)| identity_of_process(a) == identity_of_process(b))
        {
            let known = running.clone().find(|job| is_of(own[0].0, job));
            let held = || known.into_iter().flat_map(Job::held_gpus);
            let device = |(process, slot): &(&Process, &Slot)| (slot.card, process.gpu_instance);
            let left = held().filter(|gpu| !own.iter().any(|it| device(it) == gpu.device()));
            let mut gpus = Vec::from_iter(left.map(|gpu| JobGpu {
                card: gpu.card,
                gpu_instance: gpu.gpu_instance,
                until_ms: Some(ticked_ms),
                ..JobGpu::default()
            }));
            for it @ (process, slot) in own {
                let is_it = |gpu: &JobGpu| gpu.device() == device(it);
                if !held().any(is_it) && !gpus.iter().any(is_it) {
                    gpus.push(JobGpu { since_ms, ..job_gpu(slot, process.gpu_instance) });
                }
            }
            if !gpus.is_empty() {
                let holder =
                    known.map_or_else(|| self.holder_of(own[0].0).into(), |job| job.holder.clone());
                changes.push(Job { holder, start_ms: since_ms, gpus, ..Job::default() });
            }
        }
        changes
    }

    /// A claim of the same job knows more than its process does.
    fn holder_of(self, process: &Process) -> Holder {
        let known = self.live.jobs.iter().rfind(|job| is_of(process, job));
        let (kind, id) = identity_of_process(process);
        let mut holder = known.map_or_else(Holder::default, |job| Holder::clone(&job.holder));
        holder.set_kind(kind);
        holder.job = (kind != JobKind::Process).then(|| id.to_owned());
        holder.user = holder.user.or_else(|| process.user.clone());
        holder
    }
}

fn is_of(process: &Process, job: &Job) -> bool {
    identity_of_process(process) == job.identity()
}
