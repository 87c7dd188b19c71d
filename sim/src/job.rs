//! What runs on a simulated GPU.

use fastrand::Rng;
use gpuinv_proto::v1::{Holder, JobKind};

use crate::{machine::Machine, shapes::Wiring};

/// The GPU instance in which a job runs, if the GPU is split by MIG.
pub(crate) const MIG_INSTANCE: u32 = 1;
const ACCOUNTS: [&str; 4] = ["training", "inference", "research", "ci"];

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub id: u32,
    pub account: &'static str,
    pub memory_bytes: u64,
    pub util: i64,
}

impl Job {
    pub(crate) fn random(machine: &Machine, rng: &mut Rng) -> Self {
        // Under MIG a job has the largest device, which is nearly half of the GPU.
        let room =
            machine.shape.model.memory_bytes >> u8::from(machine.shape.wiring == Wiring::Mig);
        Self {
            id: rng.u32(1_000_000..10_000_000),
            account: ACCOUNTS[rng.usize(..ACCOUNTS.len())],
            memory_bytes: (room / 100 * rng.u64(30..95)).next_multiple_of(2 << 20),
            util: rng.i64(60..=100),
        }
    }

    /// Each account has three users.
    pub(crate) fn user(self) -> String {
        format!("{}{}", self.account, self.id % 3 + 1)
    }

    pub(crate) fn holder(self) -> Holder {
        Holder {
            kind: JobKind::Slurm.into(),
            job: Some(self.id.to_string()),
            user: Some(self.user()),
            account: Some(self.account.to_owned()),
            name: None,
        }
    }
}
