//! What runs on a simulated GPU.

use gpuinv_proto::v1::{Holder, JobKind};

/// The GPU instance in which a job runs, if the GPU is split by MIG.
pub(crate) const MIG_INSTANCE: u32 = 1;
pub(crate) const ACCOUNTS: [&str; 4] = ["training", "inference", "research", "ci"];

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub id: u32,
    pub account: &'static str,
    pub memory_bytes: u64,
    pub util: i64,
}

impl Job {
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
