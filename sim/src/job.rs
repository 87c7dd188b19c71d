//! What runs on a simulated GPU.

/// The GPU instance in which a job runs, if the GPU is split by MIG.
pub(crate) const MIG_INSTANCE: u32 = 1;

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub id: u32,
    pub account: &'static str,
    pub memory_bytes: u64,
    pub util: i64,
}
