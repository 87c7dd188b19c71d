//! The files in the state folder that say which Slurm jobs have GPUs.
//!
//! `job start` writes one, `job end` adds the end, and the agent deletes it once it has reported that.
//! Files need no answer, so a Prolog never waits for the agent, and an agent that was not running
//! misses no job. `diag` reads them too, and yields to a job.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use gpuinv_model::slurm::Numbering;
use gpuinv_proto::v1::{AllocatedDevice, GpuFacts, Partition};
use serde::{Deserialize, Serialize};

use crate::clock::{self, RunClock};

const PREFIX: &str = "job-";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobFile {
    /// Random, since a requeued job keeps its id.
    pub id: u64,
    pub boot: u64,
    /// When that boot was, by the wall clock.
    pub boot_time_ms: i64,
    pub job: String,
    pub user: Option<String>,
    pub account: Option<String>,
    pub name: Option<String>,
    /// Each is a position in `numbering`, or a UUID.
    pub gpus: Vec<String>,
    pub numbering: Numbering,
    /// By the boot clock, as is the end.
    pub start_ms: i64,
    pub end_ms: Option<i64>,
}

impl JobFile {
    /// Oldest first, with those of earlier boots.
    pub(crate) fn read_all(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let files = entries.filter(|entry| {
            entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && entry.file_type().is_ok_and(|kind| kind.is_file())
        });
        let read = |entry: fs::DirEntry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
        let mut jobs: Vec<Self> = files.filter_map(read).collect();
        jobs.sort_by_key(|job| (job.start_ms, job.id));
        jobs
    }

    pub(crate) fn is_running(&self) -> bool {
        self.end_ms.is_none() && self.boot == clock::boot()
    }

    /// With its times counted from this boot, even if they lie before it.
    pub(crate) fn by_this_boot(self) -> Self {
        if self.boot == clock::boot() {
            return self;
        }
        let shift_ms = self.boot_time_ms.saturating_sub(RunClock::start().boot_time_ms);
        let shift = |time_ms: i64| time_ms.saturating_add(shift_ms);
        Self { start_ms: shift(self.start_ms), end_ms: self.end_ms.map(shift), ..self }
    }

    fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{PREFIX}{:016x}.json", self.id))
    }

    /// It is not synced, which could take longer than a Prolog may, and a crash ends the job anyway.
    pub(crate) fn write(&self, folder: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        // Root writes it, and the agent's user reads it.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(file.persist(self.path(folder)).map(drop)?)
    }

    /// A file that stays is reported again, which changes nothing.
    pub(crate) fn delete(&self, folder: &Path) {
        let _ = fs::remove_file(self.path(folder));
    }

    /// The job's devices, as far as they are among `gpus`.
    pub(crate) fn devices(&self, gpus: &[GpuFacts]) -> Vec<AllocatedDevice> {
        let numbered = self.numbering.devices(gpus);
        let by_uuid = |name: &str| {
            gpus.iter().find_map(|gpu| {
                let partition = gpu.partitions.iter().find(|part| part.uuid() == name);
                (partition.is_some() || gpu.uuid() == name).then_some((gpu, partition))
            })
        };
        let find = |name: &String| match name.parse::<usize>() {
            Ok(position) => *numbered.get(position)?,
            Err(_) => by_uuid(name),
        };
        let device = |(gpu, partition): (&GpuFacts, Option<&Partition>)| AllocatedDevice {
            slot: gpu.slot.clone(),
            partition: partition.map(|partition| partition.index),
        };
        self.gpus.iter().filter_map(find).map(device).collect()
    }
}
