//! The GPUs that have vanished in this boot, as they last were. slurmd numbers GPUs at its start, so the
//! positions in a job's file still count them.

use std::{fs, path::Path};

use gpuinv_model::PciAddress;
use gpuinv_program::replace_file;
use gpuinv_proto::v1::GpuFacts;
use prost::Message;
use tracing::debug;

use crate::clock;

const FILE: &str = "gpus.binpb";

#[derive(Message, PartialEq)]
struct SeenGpus {
    #[prost(fixed64, tag = "1")]
    boot: u64,
    #[prost(message, repeated, tag = "2")]
    gpus: Vec<GpuFacts>,
}

/// Every GPU that the agent of a state folder has seen in this boot.
pub(crate) fn load(folder: &Path) -> Vec<GpuFacts> {
    let bytes = fs::read(folder.join(FILE)).unwrap_or_default();
    let seen = SeenGpus::decode(&bytes[..]).unwrap_or_default();
    if seen.boot == clock::boot() { seen.gpus } else { Vec::new() }
}

/// A failure is only logged: the spool already warns about a failing disk.
pub(crate) fn save(folder: &Path, gpus: &[GpuFacts]) {
    let seen = SeenGpus { boot: clock::boot(), gpus: gpus.to_vec() };
    if let Err(error) = replace_file(&folder.join(FILE), seen.encode_to_vec(), None) {
        debug!("cannot save {FILE}: {error}");
    }
}

/// The present GPUs, and those that were only seen earlier, in the order of their addresses.
pub(crate) fn merge(present: &[GpuFacts], earlier: &[GpuFacts]) -> Vec<GpuFacts> {
    let vanished = earlier.iter().filter(|old| present.iter().all(|gpu| gpu.slot != old.slot));
    let mut all = Vec::from_iter(present.iter().chain(vanished).cloned());
    all.sort_by_key(|gpu| gpu.slot.parse::<PciAddress>().ok());
    all
}
