//! What runs on a simulated GPU.

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub id: u32,
    pub account: &'static str,
    pub memory_bytes: u64,
    pub util: i64,
}
