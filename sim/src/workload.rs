//! Jobs that come and go.

use fastrand::Rng;
use gpuinv_model::time::{HOUR, MINUTE};

use crate::{Trouble, job::Job, machine::Machine};

const ACCOUNTS: [&str; 4] = ["training", "inference", "research", "ci"];
const SEEN_UNDER_LOAD: [Trouble; 3] =
    [Trouble::SlowLink, Trouble::Overheating, Trouble::PowerBrake];

pub(crate) struct Scheduler {
    next_change_ms: i64,
}

impl Scheduler {
    pub(crate) fn new() -> Self {
        Self { next_change_ms: i64::MIN }
    }

    /// Makes the next tick choose new jobs. Some troubles show only under load.
    pub(crate) fn reschedule_now(&mut self) {
        self.next_change_ms = i64::MIN;
    }

    /// When a change is due, ends the machine's job and may start another. Returns whether it was
    /// due.
    pub(crate) fn advance(&mut self, machine: &mut Machine, time_ms: i64, rng: &mut Rng) -> bool {
        if time_ms < self.next_change_ms {
            return false;
        }
        self.next_change_ms = time_ms + rng.i64(20 * MINUTE..6 * HOUR);
        let job = Job {
            id: rng.u32(100_000..1_000_000),
            account: ACCOUNTS[rng.usize(..ACCOUNTS.len())],
            memory_bytes: (machine.shape.model.memory_bytes / 100 * rng.u64(30..95))
                .next_multiple_of(2 << 20),
            util: rng.i64(60..=100),
        };
        // Of four jobs, one takes no GPU, one takes half of them, and two take all.
        let taken = machine.seats.len() * [0, 1, 2, 2][rng.usize(..4)] / 2;
        for (number, seat) in machine.seats.iter_mut().enumerate() {
            let has = |trouble| seat.card.as_ref().is_some_and(|card| card.has(trouble));
            seat.job = if has(Trouble::IdleJob) {
                seat.job.filter(|job| job.util == 0).or(Some(Job { util: 0, ..job }))
            } else {
                (number < taken || SEEN_UNDER_LOAD.into_iter().any(has)).then_some(job)
            };
        }
        true
    }
}
