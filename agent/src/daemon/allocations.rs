//! Reports the Slurm jobs of `job_files`, and ends those whose Epilog never came.
//!
//! A job that has a process on a GPU, or a slurmstepd, is alive. One that has neither has ended if
//! it had a step that lasts as long as the job, if a later job has one of its GPUs, or after a day.
//! Until then it may be an `salloc` between two steps.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use gpuinv_model::{
    limits::JOBS_PER_NODE,
    time::{DAY, MINUTE, SECOND},
};
use gpuinv_proto::v1::{AllocatedDevice, Allocation, GpuFacts, Holder, JobKind, Process};
use tokio::time::Instant;
use tracing::warn;

use crate::{
    background::BackgroundTask,
    clock::{self, RunClock},
    job_files::JobFile,
    sources::processes::{SlurmStep, slurm_steps},
    vanished_gpus,
};

/// By then Slurm has started the job's first step.
const FIRST_SEARCH_AFTER: i64 = 30 * SECOND;
/// A search reads all of `/proc`.
const SEARCH_INTERVAL: i64 = 5 * MINUTE;
const MAX_WITHOUT_STEP: i64 = DAY;

pub(super) struct Allocations {
    folder: PathBuf,
    root: Arc<Path>,
    /// By the id of their file.
    jobs: BTreeMap<u64, Tracked>,
    search: BackgroundTask<Vec<SlurmStep>>,
    /// With those that have vanished.
    gpus: Arc<[GpuFacts]>,
}

/// Its times are by the boot clock.
struct Tracked {
    file: JobFile,
    /// Found once, since the positions shift when a GPU is split.
    devices: Vec<AllocatedDevice>,
    alive_ms: i64,
    searched_ms: Option<i64>,
    has_lasting_step: bool,
    /// When a later job got one of its devices, until the next search.
    replaced_ms: Option<i64>,
}

impl Allocations {
    pub(super) fn new(folder: PathBuf, root: &Path) -> Self {
        let (jobs, search) = Default::default();
        Self { gpus: vanished_gpus::load(&folder).into(), folder, root: root.into(), jobs, search }
    }

    pub(super) async fn refresh(
        &mut self,
        gpus: &[GpuFacts],
        processes: impl FnOnce() -> Vec<Process>,
        deadline: Instant,
    ) {
        let now_ms = clock::since_boot_ms();
        if !gpus.iter().all(|gpu| self.gpus.contains(gpu)) {
            self.gpus = vanished_gpus::merge(gpus, &self.gpus).into();
            vanished_gpus::save(&self.folder, &self.gpus);
        }
        self.read_files(&Arc::clone(&self.gpus));
        let processes = if self.jobs.is_empty() { Vec::new() } else { processes() };
        for job in self.jobs.values_mut() {
            if processes.iter().any(|process| process.slurm_job() == job.file.job) {
                (job.alive_ms, job.replaced_ms) = (now_ms, None);
            }
        }
        if self.jobs.values().any(|job| job.needs_search(now_ms)) {
            let root = Arc::clone(&self.root);
            self.search.start_blocking(move || slurm_steps(&root));
        }
        if let Some(steps) = self.search.finish_by(deadline).await {
            self.jobs.values_mut().for_each(|job| job.judge(&steps, now_ms));
        }
    }

    fn read_files(&mut self, gpus: &[GpuFacts]) {
        // A reboot has ended what ran then, and the server ends that at its last tick.
        let is_cut_off = |file: &JobFile| file.end_ms.is_none() && !file.is_running();
        let (cut_off, files): (Vec<_>, Vec<_>) =
            JobFile::read_all(&self.folder).into_iter().partition(is_cut_off);
        cut_off.iter().for_each(|file| file.delete(&self.folder));
        let mut files = Vec::from_iter(files.into_iter().map(JobFile::by_this_boot));
        // The other ended jobs wait for later ticks.
        files.sort_by_key(|file| file.end_ms.is_some());
        files.truncate(JOBS_PER_NODE);
        self.jobs.retain(|id, _| files.iter().any(|file| file.id == *id));
        files.sort_by_key(|file| file.start_ms);
        for file in files {
            match self.jobs.get_mut(&file.id) {
                Some(job) => {
                    job.file.end_ms = file.end_ms.or(job.file.end_ms);
                    if job.devices.is_empty() {
                        job.devices = file.devices(gpus);
                    }
                }
                None => self.add(file, gpus),
            }
        }
    }

    fn add(&mut self, file: JobFile, gpus: &[GpuFacts]) {
        let devices = file.devices(gpus);
        if devices.len() < file.gpus.len() {
            let (job, found, all) = (&file.job, devices.len(), file.gpus.len());
            warn!("only {found} of the {all} GPUs of job {job:?} are found; check gres.conf");
        }
        let earlier = self.jobs.values_mut().filter(|job| job.file.start_ms <= file.start_ms);
        for job in earlier.filter(|job| job.devices.iter().any(|device| devices.contains(device))) {
            job.replaced_ms.get_or_insert(file.start_ms);
        }
        let (id, alive_ms) = (file.id, file.start_ms);
        let (searched_ms, has_lasting_step, replaced_ms) = Default::default();
        self.jobs.insert(
            id,
            Tracked { file, devices, alive_ms, searched_ms, has_lasting_step, replaced_ms },
        );
    }

    pub(super) fn list(&self, clock: RunClock) -> Vec<Allocation> {
        let allocation = |Tracked { file, devices, .. }: &Tracked| Allocation {
            id: file.id,
            holder: Some(Holder {
                kind: JobKind::Slurm.into(),
                job: Some(file.job.clone()),
                user: file.user.clone(),
                account: file.account.clone(),
                name: file.name.clone(),
            }),
            devices: devices.clone(),
            start_ms: clock.boot_time_ms.saturating_add(file.start_ms),
            end_ms: file.end_ms.map(|end_ms| clock.boot_time_ms.saturating_add(end_ms)),
        };
        self.jobs.values().map(allocation).collect()
    }

    /// Call it once the list is in the spool.
    pub(super) fn forget_ended(&mut self) {
        for (_, job) in self.jobs.extract_if(.., |_, job| job.file.end_ms.is_some()) {
            job.file.delete(&self.folder);
        }
    }
}

impl Tracked {
    fn needs_search(&self, now_ms: i64) -> bool {
        let is_due = match self.searched_ms {
            None => now_ms - self.file.start_ms >= FIRST_SEARCH_AFTER,
            Some(searched_ms) => now_ms - searched_ms.max(self.alive_ms) >= SEARCH_INTERVAL,
        };
        self.file.end_ms.is_none() && (is_due || self.replaced_ms.is_some())
    }

    fn judge(&mut self, steps: &[SlurmStep], now_ms: i64) {
        let mut own = steps.iter().filter(|step| self.file.job.parse() == Ok(step.job)).peekable();
        if own.peek().is_some() {
            self.alive_ms = now_ms;
        }
        self.has_lasting_step |= own.any(|step| step.is_lasting);
        if now_ms - self.file.start_ms >= FIRST_SEARCH_AFTER {
            self.searched_ms = Some(now_ms);
        }
        let replaced_ms = self.replaced_ms.take();
        if self.alive_ms < now_ms && self.file.end_ms.is_none() {
            let is_over = self.has_lasting_step || now_ms - self.alive_ms >= MAX_WITHOUT_STEP;
            self.file.end_ms = replaced_ms.or(is_over.then_some(now_ms));
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::HOUR;

    use super::*;

    /// When job 7 ends, if it has these steps at each time.
    fn end_ms(searches: &[(i64, Option<bool>)], replaced_ms: Option<i64>) -> Option<i64> {
        let file = JobFile { job: "7".into(), ..JobFile::default() };
        let (devices, searched_ms) = Default::default();
        let mut job = Tracked {
            file,
            devices,
            alive_ms: 0,
            searched_ms,
            has_lasting_step: false,
            replaced_ms,
        };
        for &(now_ms, step) in searches {
            assert!(job.needs_search(now_ms));
            let own = step.map(|is_lasting| SlurmStep { job: 7, is_lasting });
            job.judge(
                &Vec::from_iter(own.into_iter().chain([SlurmStep { job: 17, is_lasting: true }])),
                now_ms,
            );
        }
        job.file.end_ms
    }

    fn gpu(bus: u8) -> GpuFacts {
        let slot = format!("0000:{bus:02x}:00.0");
        GpuFacts { slot, vendor: Some("nvidia".into()), ..GpuFacts::default() }
    }

    async fn list(allocations: &mut Allocations, gpus: &[GpuFacts]) -> Vec<Allocation> {
        allocations.refresh(gpus, Vec::new, Instant::now()).await;
        allocations.list(RunClock::start())
    }

    #[tokio::test]
    async fn a_gpu_that_vanishes_keeps_its_position() {
        let folder = tempfile::tempdir().unwrap();
        let mut allocations = Allocations::new(folder.path().into(), folder.path());
        list(&mut allocations, &[1, 2, 3].map(gpu)).await;
        let (boot, start_ms) = (clock::boot(), clock::since_boot_ms());
        let file = JobFile { boot, start_ms, gpus: vec!["1".into()], ..JobFile::default() };
        file.write(folder.path()).unwrap();
        assert_eq!(list(&mut allocations, &[2, 3].map(gpu)).await[0].devices[0].slot, gpu(2).slot);
        let mut restarted = Allocations::new(folder.path().into(), folder.path());
        assert_eq!(list(&mut restarted, &[2, 3].map(gpu)).await[0].devices[0].slot, gpu(2).slot);
    }

    #[tokio::test]
    async fn a_job_that_ended_before_a_reboot_is_still_reported() {
        let folder = tempfile::tempdir().unwrap();
        let boot_time_ms = gpuinv_model::time::now_ms() - 9 * DAY;
        for (id, end_ms) in [(1, Some(3 * HOUR)), (2, None)] {
            let file = JobFile { id, boot_time_ms, start_ms: HOUR, end_ms, ..JobFile::default() };
            file.write(folder.path()).unwrap();
        }
        let listed = list(&mut Allocations::new(folder.path().into(), folder.path()), &[]).await;
        let [job] = &listed[..] else { panic!("{listed:?}") };
        assert_eq!(job.end_ms, Some(job.start_ms + 2 * HOUR));
        assert!(job.start_ms.abs_diff(boot_time_ms + HOUR) < MINUTE as u64);
    }

    #[test]
    fn a_job_without_an_epilog_ends_with_its_batch_step() {
        assert_eq!(end_ms(&[(MINUTE, Some(true)), (9 * DAY, Some(true))], None), None);
        assert_eq!(end_ms(&[(MINUTE, Some(true)), (HOUR, None)], None), Some(HOUR));
    }

    #[test]
    fn an_allocation_between_steps_lasts_for_a_day() {
        assert_eq!(end_ms(&[(HOUR, Some(false)), (DAY, None)], None), None);
        assert_eq!(end_ms(&[(HOUR, Some(false)), (DAY + HOUR, None)], None), Some(DAY + HOUR));
    }

    #[test]
    fn a_later_job_on_its_gpu_ends_it_unless_they_share() {
        assert_eq!(end_ms(&[(2 * SECOND, None)], Some(SECOND)), Some(SECOND));
        assert_eq!(end_ms(&[(2 * SECOND, Some(false))], Some(SECOND)), None);
    }
}
