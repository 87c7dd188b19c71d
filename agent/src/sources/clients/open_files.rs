//! Finds the DRM files that processes have open. All of `/proc` is searched only now and then, and
//! the files that were found are read in between.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use gpuinv_model::PciAddress;
use rustix::fs::{PROC_SUPER_MAGIC, statfs};

use super::{Targets, fdinfo::Client};
use crate::sources::{
    cadence::Cadence,
    small_files::{read, try_read},
};

/// With more DRM files than this, the rest count as hidden.
const MAX_FILES: usize = 8192;

pub(super) struct OpenFiles {
    cadence: Cadence,
    /// The process id and descriptor of each DRM file of the last search.
    known: Vec<(u32, u32)>,
    /// GPUs that are open, but whose driver is too old to tell of its clients.
    silent_gpus: BTreeSet<PciAddress>,
    pub has_hidden_processes: bool,
}

impl Default for OpenFiles {
    fn default() -> Self {
        Self {
            cadence: Cadence::SEARCH,
            known: Vec::new(),
            silent_gpus: BTreeSet::new(),
            has_hidden_processes: false,
        }
    }
}

impl OpenFiles {
    pub(super) fn sees_all_on(&self, gpu: PciAddress) -> bool {
        !self.has_hidden_processes && !self.silent_gpus.contains(&gpu)
    }

    /// Returns each client once, under the lowest process id that has it.
    pub(super) fn read_clients(&mut self, root: &Path, targets: &Targets) -> Vec<Client> {
        let proc = root.join("proc");
        if self.cadence.tick() {
            self.search(&proc, targets);
        }
        let mut counted = BTreeSet::new();
        let mut clients = Vec::new();
        for (pid, fd) in self.known.clone() {
            if let Ok(Some(client)) = self.read_client(&proc, pid, fd, targets)
                && counted.insert((client.gpu, client.id))
            {
                clients.push(client);
            }
        }
        clients
    }

    fn search(&mut self, proc: &Path, targets: &Targets) {
        self.known.clear();
        self.silent_gpus.clear();
        let pids = numbered_entries(proc);
        self.has_hidden_processes = pids.is_err() || hides_processes(proc);
        for pid in pids.into_iter().flatten() {
            // Any other error means that the process has ended.
            if self.search_process(proc, pid, targets).is_err_and(|error| is_denied(&error)) {
                self.has_hidden_processes = true;
            }
        }
        self.known.sort_unstable();
    }

    fn search_process(&mut self, proc: &Path, pid: u32, targets: &Targets) -> io::Result<()> {
        for fd in numbered_entries(&proc.join(format!("{pid}/fdinfo")))? {
            match self.read_client(proc, pid, fd, targets) {
                Ok(Some(_)) if self.known.len() < MAX_FILES => self.known.push((pid, fd)),
                Ok(Some(_)) => self.has_hidden_processes = true,
                Err(error) if is_denied(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn read_client(
        &mut self,
        proc: &Path,
        pid: u32,
        fd: u32,
        targets: &Targets,
    ) -> io::Result<Option<Client>> {
        // The link needs more privilege than fdinfo, so it can only save a read.
        let mut opened = None;
        if let Ok(link) = fs::read_link(proc.join(format!("{pid}/fd/{fd}"))) {
            let Ok(node) = link.strip_prefix("/dev/dri") else { return Ok(None) };
            opened = node.to_str().and_then(|node| targets.by_node.get(node)).copied();
        }
        // Reading it would wake a GPU that sleeps.
        if opened.is_some_and(|gpu| !targets.gpus.contains_key(&gpu)) {
            return Ok(None);
        }
        let Some(client) = Client::parse(&try_read(proc.join(format!("{pid}/fdinfo/{fd}")))?, pid)
        else {
            self.silent_gpus.extend(opened);
            return Ok(None);
        };
        let gpu = targets.by_function.get(&client.gpu).filter(|gpu| targets.gpus.contains_key(gpu));
        Ok(gpu.map(|&gpu| Client { gpu, ..client }))
    }
}

fn numbered_entries(folder: &Path) -> io::Result<impl Iterator<Item = u32> + use<>> {
    let entries = fs::read_dir(folder)?.map_while(Result::ok);
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

/// Whether `hidepid` or a PID namespace hides processes. Either one hides the kernel's threads too.
fn hides_processes(proc: &Path) -> bool {
    let is_real = statfs(proc).is_ok_and(|found| found.f_type == PROC_SUPER_MAGIC);
    is_real && read(proc.join("2/comm")).as_deref() != Some("kthreadd")
}
