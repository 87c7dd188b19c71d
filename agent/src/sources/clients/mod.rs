//! The processes on AMD and Intel GPUs, from KFD and from DRM's fdinfo.
//!
//! KFD lists ROCm's processes to any user. fdinfo lists all others, but reading another user's
//! needs CAP_SYS_PTRACE.

mod fdinfo;
mod kfd;
mod open_files;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Instant,
};

use fdinfo::Client;
use gpuinv_model::{Metric, PciAddress, Readings};
use open_files::OpenFiles;
use usage::EngineUsage;

use crate::observations::{GpuProcess, Sysfs};

/// The GPUs whose processes are wanted.
#[derive(Default, PartialEq)]
pub(crate) struct Targets {
    /// Those that are awake.
    gpus: BTreeMap<PciAddress, Driver>,
    /// The GPU of each name in `/dev/dri`, also for those that sleep.
    by_node: BTreeMap<String, PciAddress>,
    by_kfd_id: BTreeMap<u64, PciAddress>,
    /// The physical GPU of each GPU and virtual function.
    by_function: BTreeMap<PciAddress, PciAddress>,
}

#[derive(Clone, Copy, PartialEq)]
enum Driver {
    Amd,
    Intel,
}

impl Targets {
    pub(crate) fn new(sysfs: &Sysfs, by_kfd_id: BTreeMap<u64, PciAddress>) -> Self {
        let mut targets = Self { by_kfd_id, ..Self::default() };
        for (&function, device) in &sysfs.devices {
            let driver = match device.driver_name() {
                Some("amdgpu") => Driver::Amd,
                Some("i915" | "xe") => Driver::Intel,
                _ => continue,
            };
            let gpu = sysfs.physical(function);
            targets.by_function.insert(function, gpu);
            targets.by_node.extend(device.entries("drm").map(|node| (node.to_owned(), gpu)));
            if gpu == function && !device.is_asleep() {
                targets.gpus.insert(gpu, driver);
            }
        }
        targets
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.gpus.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Found {
    pub processes: BTreeMap<PciAddress, Vec<GpuProcess>>,
    pub readings: BTreeMap<PciAddress, Readings>,
    pub unreadable: Vec<String>,
}

#[derive(Default)]
pub(crate) struct ClientSource {
    files: OpenFiles,
    usage: EngineUsage,
}

impl ClientSource {
    pub(crate) fn read(&mut self, root: &Path, targets: &Targets) -> Found {
        let by_kfd = kfd::read_processes(root, &targets.by_kfd_id);
        let clients = self.files.read_clients(root, targets);
        let util = self.usage.measure(&clients, Instant::now());
        let mut found = Found::default();
        if self.files.has_hidden_processes {
            found.unreadable.push("other users' drm fdinfo".to_owned());
        }
        for (&gpu, &driver) in &targets.gpus {
            let own: Vec<_> = clients.iter().filter(|client| client.gpu == gpu).collect();
            let by_kfd = by_kfd.as_ref().filter(|_| driver == Driver::Amd);
            let processes = merge(gpu, &own, by_kfd);
            let has_all_clients = self.files.sees_all_on(gpu);
            let mut readings = Readings::default();
            if has_all_clients || by_kfd.is_some_and(|by_kfd| by_kfd.gpus.contains(&gpu)) {
                readings[Metric::ProcessCount] = Some(processes.len() as i64);
            }
            // Intel's drivers have no such figures for the whole GPU.
            if has_all_clients && driver == Driver::Intel {
                let add = |sum: i64, process: &GpuProcess| {
                    sum.checked_add_unsigned(process.memory_bytes?)
                };
                readings[Metric::MemoryUsed] = processes.iter().try_fold(0, add);
                let is_idle = own.iter().all(|client| !client.is_in_use());
                readings[Metric::Util] = util.get(&gpu).copied().or(is_idle.then_some(0));
            }
            found.readings.insert(gpu, readings);
            found.processes.insert(gpu, processes);
        }
        found
    }
}

/// Makes one entry for each process that uses a GPU.
fn merge(gpu: PciAddress, clients: &[&Client], by_kfd: Option<&kfd::Processes>) -> Vec<GpuProcess> {
    let blank = |pid| GpuProcess { pid, ..GpuProcess::default() };
    // ROCm opens every GPU and takes a little memory there, whichever it then uses.
    let rocm_pids = by_kfd.map(|by_kfd| &by_kfd.pids);
    let is_rocm = |pid| rocm_pids.is_some_and(|pids: &BTreeSet<u32>| pids.contains(&pid));
    let mut by_pid = BTreeMap::new();
    for client in clients {
        if client.has_run() || client.is_in_use() && !is_rocm(client.pid) {
            let process = by_pid.entry(client.pid).or_insert_with(|| blank(client.pid));
            process.compute |= client.has_computed();
            let sizes = [process.memory_bytes, client.memory_bytes].into_iter().flatten();
            process.memory_bytes = sizes.reduce(u64::saturating_add);
        }
    }
    for (&pid, &bytes) in by_kfd.and_then(|by_kfd| by_kfd.memory.get(&gpu)).into_iter().flatten() {
        let process = by_pid.entry(pid).or_insert_with(|| blank(pid));
        process.compute = true;
        // Both count the same memory.
        process.memory_bytes = process.memory_bytes.max(Some(bytes));
    }
    by_pid.into_values().collect()
}
