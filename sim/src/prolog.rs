//! A machine's jobs, as Slurm's Prolog and Epilog would tell its agent.

use std::ops::Range;

use fastrand::Rng;
use gpuinv_proto::v1::{AllocatedDevice, Allocation};

use crate::{job::Job, machine::Machine, shapes::Wiring, workload::JOB_LENGTH};

/// `period` is the time since the last tick, when the list was `earlier`. New jobs fill all of it.
pub(crate) fn allocations(
    machine: &Machine,
    earlier: &[Allocation],
    period: Range<i64>,
) -> Vec<Allocation> {
    let partition = (machine.shape.wiring == Wiring::Mig).then_some(0);
    let mut seats = Vec::from_iter(machine.seats.iter().filter_map(|seat| Some((seat.job?, seat))));
    seats.sort_by_key(|(job, _)| job.id);
    let mut allocations = Vec::new();
    for seats in seats.chunk_by(|(a, _), (b, _)| a.id == b.id) {
        let slots = seats.iter().map(|(_, seat)| seat.address.to_string());
        let devices = Vec::from_iter(slots.map(|slot| AllocatedDevice { slot, partition }));
        let mut allocate = |job: Job, start_ms, end_ms| {
            let (id, holder, devices) = (job.id.into(), Some(job.holder()), devices.clone());
            allocations.push(Allocation { id, holder, devices, start_ms, end_ms });
        };
        let (job, mut start_ms) = (seats[0].0, period.start);
        if let Some(running) = earlier.iter().find(|allocation| allocation.id == u64::from(job.id))
        {
            allocate(job, running.start_ms, None);
            continue;
        }
        // Between ticks that are far apart, other jobs have come and gone.
        let mut rng = Rng::with_seed(job.id.into());
        while period.end - start_ms > JOB_LENGTH.end {
            let end_ms = start_ms + rng.i64(JOB_LENGTH);
            allocate(Job::random(machine, &mut rng), start_ms, Some(end_ms));
            start_ms = end_ms;
        }
        allocate(job, start_ms, None);
    }
    allocations
}
