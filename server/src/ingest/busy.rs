//! Maintains the ledger's record of the GPUs that are in use.
//!
//! A list of processes can be empty, refused or unsupported while a job runs, so memory and
//! utilisation that no listed process explains count too.

use gpuinv_model::{Latest, Metric};
use gpuinv_proto::v1::{JobKind, Process};

use crate::{
    policy::Policy,
    state::{
        Draft,
        derived::HELD_BYTES,
        jobs::Job,
        journal::NodeLive,
        record::{Busy, BusyGpu, Record, Slot},
    },
};

/// A GPU that only drives a display stays below this utilisation.
const MIN_WORKING_UTIL: i64 = 20;
/// The least memory that a job's context takes.
const MIN_CONTEXT_BYTES: u64 = 256 << 20;

pub(crate) fn update(draft: &mut Draft, policy: &Policy, node: &str) {
    let Some((state, live)) = draft.ledger().node(node).zip(draft.live().node(node)) else {
        return;
    };
    let mut places = Vec::new();
    for slot in &state.slots {
        let (name, readings) = (slot.facts.slot.as_str(), live.latest(&slot.facts.slot));
        places.extend(in_use(policy, live, slot, &readings).into_iter().map(|id| (name, id)));
        if is_unread(&readings) {
            places.extend(state.busy.iter().map(BusyGpu::place).filter(|(slot, _)| *slot == name));
        }
    }
    places.sort();
    places.dedup();
    if !places.iter().copied().eq(state.busy.iter().map(BusyGpu::place)) {
        let busy =
            |(slot, gpu_instance): (&str, _)| BusyGpu { slot: slot.to_owned(), gpu_instance };
        let places = Vec::from_iter(places.into_iter().map(busy));
        let (time_ms, free) = (live.last_seen_ms.unwrap_or(draft.now_ms), places.is_empty());
        let record = Record::Busy(Busy { node: node.to_owned(), places });
        if free { draft.remove(time_ms, record) } else { draft.put(time_ms, record) }
    }
}

impl BusyGpu {
    fn place(&self) -> (&str, Option<u32>) {
        (&self.slot, self.gpu_instance)
    }
}

/// A tick without an answer from the driver does not mean that the processes have ended.
fn is_unread(readings: &Latest) -> bool {
    let Some(failing) = readings.get(Metric::FailingSensors) else {
        return readings.get(Metric::ProcessCount).or(readings.get(Metric::MemoryUsed)).is_none();
    };
    let signs = Metric::ProcessCount.sensor_bit() | Metric::MemoryUsed.sensor_bit();
    readings.get(Metric::ProcessCount).is_none() && failing & signs != 0
}

/// The MIG GPU instances that are in use. `None` stands for the whole GPU.
fn in_use(policy: &Policy, live: &NodeLive, slot: &Slot, readings: &Latest) -> Vec<Option<u32>> {
    let processes = live.status.iter().flat_map(|status| &status.processes);
    let own = processes.filter(|process| process.slot == slot.facts.slot);
    let jobs = own.clone().filter(|process| policy.occupies(process));
    let mut places: Vec<_> = jobs.map(|process| process.gpu_instance).collect();

    // A lease is an obstacle of its own.
    let claims =
        live.jobs.iter().filter(|job| job.claim != 0 && job.holder.kind() != JobKind::Lease);
    let claimed = claims.flat_map(Job::held_gpus).filter(|gpu| gpu.card == slot.card);
    places.extend(claimed.map(|gpu| gpu.gpu_instance));

    let instances = live.latest_of_mig(&slot.facts);
    for (id, readings) in &instances {
        let inside = own.clone().filter(|process| process.gpu_instance == Some(*id));
        if is_unexplained(inside, &Latest::from(*readings)) {
            places.push(Some(*id));
        }
    }
    let is_measured_in_parts = instances.iter().any(|(_, it)| it[Metric::MemoryUsed].is_some());
    // A MIG device can hold a job in very little memory, and has no utilisation.
    let is_blind = slot.facts.mig_enabled == Some(true)
        && readings.get(Metric::ProcessCount).is_none()
        && readings.get(Metric::Temp).or(readings.get(Metric::FailingSensors)).is_some();
    if is_blind || !is_measured_in_parts && is_unexplained(own, readings) {
        places.push(None);
    }
    places
}

/// Whether a device shows more use than its listed processes explain.
fn is_unexplained<'a>(listed: impl Iterator<Item = &'a Process>, readings: &Latest) -> bool {
    let explained = listed.map(Process::memory_bytes).reduce(u64::saturating_add);
    let used = readings.get(Metric::MemoryUsed).map_or(0, i64::unsigned_abs);
    let unexplained = used.saturating_sub(explained.unwrap_or(0));
    let may_hide_a_job = explained.is_none() || unexplained >= MIN_CONTEXT_BYTES;
    unexplained >= HELD_BYTES as u64
        || may_hide_a_job && readings.get(Metric::Util) >= Some(MIN_WORKING_UTIL)
}
