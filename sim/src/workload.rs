//! Jobs that come and go.

use fastrand::Rng;
use gpuinv_model::time::{HOUR, MINUTE};

use crate::{
    Trouble,
    job::{ACCOUNTS, Job},
    machine::Machine,
    shapes::Wiring,
};

const SEEN_UNDER_LOAD: [Trouble; 3] =
    [Trouble::SlowLink, Trouble::Overheating, Trouble::PowerBrake];
const SEEN_UNDER_FULL_LOAD: [Trouble; 2] = [Trouble::PoorCooling, Trouble::LockedClocks];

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
        // Under MIG a job has the largest device, which is nearly half of the GPU.
        let room =
            machine.shape.model.memory_bytes >> u8::from(machine.shape.wiring == Wiring::Mig);
        let job = Job {
            id: rng.u32(100_000..1_000_000),
            account: ACCOUNTS[rng.usize(..ACCOUNTS.len())],
            memory_bytes: (room / 100 * rng.u64(30..95)).next_multiple_of(2 << 20),
            util: rng.i64(60..=100),
        };
        // Of four jobs, one takes no GPU, one takes half of them, and two take all.
        let taken = machine.seats.len() * [0, 1, 2, 2][rng.usize(..4)] / 2;
        for (number, seat) in machine.seats.iter_mut().enumerate() {
            let has = |trouble| seat.has(trouble);
            seat.job = if has(Trouble::IdleJob) {
                seat.job.filter(|job| job.util == 0).or(Some(Job { util: 0, ..job }))
            } else if SEEN_UNDER_FULL_LOAD.into_iter().any(has) {
                Some(Job { util: 100, ..job })
            } else if has(Trouble::Prohibited) || machine.troubles.contains(&Trouble::Drained) {
                None
            } else {
                (number < taken || SEEN_UNDER_LOAD.into_iter().any(has)).then_some(job)
            };
        }
        true
    }
}
