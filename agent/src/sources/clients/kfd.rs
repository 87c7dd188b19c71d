//! The processes that AMD's compute driver lists.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use gpuinv_model::PciAddress;

use crate::sources::small_files::{list, read, try_list};

#[derive(Default)]
pub(super) struct Processes {
    /// The GPUs that the list covers.
    pub gpus: BTreeSet<PciAddress>,
    /// All processes, also those that use no GPU yet.
    pub pids: BTreeSet<u32>,
    /// For each GPU, the bytes of each process that has memory or a queue on it.
    pub memory: BTreeMap<PciAddress, BTreeMap<u32, u64>>,
}

/// `None` if the driver has no list.
pub(super) fn read_processes(root: &Path, gpus: &BTreeMap<u64, PciAddress>) -> Option<Processes> {
    let folder = root.join("sys/class/kfd/kfd/proc");
    let mut found = Processes { gpus: gpus.values().copied().collect(), ..Processes::default() };
    for name in try_list(&folder).ok()? {
        let Ok(pid) = name.parse() else { continue };
        let process = folder.join(name);
        let number = |file: String| read(process.join(file))?.parse::<u64>().ok();
        let queues = list(process.join("queues")).into_iter();
        let queued: BTreeSet<_> =
            queues.filter_map(|queue| number(format!("queues/{queue}/gpuid"))).collect();
        found.pids.insert(pid);
        // Each partition of a GPU has its own id.
        for (id, &gpu) in gpus {
            let bytes = number(format!("vram_{id}")).unwrap_or(0);
            if bytes > 0 || queued.contains(id) {
                let sum = found.memory.entry(gpu).or_default().entry(pid).or_default();
                *sum = sum.saturating_add(bytes);
            }
        }
    }
    Some(found)
}
