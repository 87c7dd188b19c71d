//! Keeps the observations current: decides at each tick what to read again, and never waits past the
//! tick's deadline for any of it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use clap::Args;
use gpuinv_model::{PciAddress, Readings, time::parse_duration};
use gpuinv_proto::v1::FaultKind;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    clock::RunClock,
    job::Job,
    observations::{
        Nvml, Observations, OpenclPlatform, Outcome, ProcessOwner, Samples, Status, Sysfs,
    },
    recording,
    sources::{
        kmsg::KernelLog,
        nvml::{self, NvmlSource},
        opencl::OpenclSource,
        processes,
        sysfs::{self, Glance, Sensors},
    },
    storms::{Sighting, Witness},
};

const SYSFS_EVERY: Duration = Duration::from_secs(600);
const OPENCL_EVERY: Duration = Duration::from_secs(3600);
/// How soon a failed OpenCL driver, or a GPU that NVML left out, is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(8);

/// How to read a machine.
#[derive(Args, Clone, Debug)]
pub(crate) struct MachineOptions {
    /// Read /sys, /proc and /dev/kmsg under this folder
    #[arg(long, env = "GPUINV_SYSROOT", value_name = "DIR", default_value = "/")]
    pub sysroot: PathBuf,
    /// Give up on a driver that is silent for this long
    #[arg(long, env = "GPUINV_PROBE_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = parse_time_limit)]
    pub probe_timeout: Duration,
    /// Read this recording in place of the machine
    #[arg(long, env = "GPUINV_REPLAY", value_name = "FILE")]
    pub replay: Option<PathBuf>,
}

pub(crate) fn parse_time_limit(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let limit = parse_duration(text)?;
    allowed.contains(&limit).then_some(limit).ok_or_else(|| "it must be from 1ms to 24h".to_owned())
}

/// What one tick found, besides the samples.
#[derive(Default)]
pub(crate) struct News {
    /// Facts were read again, and may differ.
    pub facts: bool,
    pub faults: Vec<Sighting>,
}

pub(crate) struct Collector {
    pub seen: Observations,
    /// `None` while a recording is replayed.
    machine: Option<Machine>,
}

impl Collector {
    /// Reads everything once. While `paused`, the vendor libraries are left alone.
    pub(crate) async fn start(options: &MachineOptions, paused: bool) -> anyhow::Result<Self> {
        if let Some(path) = &options.replay {
            return Ok(Self { seen: recording::load(path)?, machine: None });
        }
        let root = &options.sysroot;
        ensure!(
            root.is_dir(),
            "--sysroot {} is not a folder; name the one that holds sys/",
            root.display()
        );
        let mut seen = Observations { hostname: sysfs::hostname(), ..Observations::default() };
        let mut machine = Machine::new(options, &mut seen);
        machine.read_everything(&mut seen, paused).await;
        Ok(Self { seen, machine: Some(machine) })
    }

    /// Renews the samples, and whichever facts are due.
    pub(crate) async fn tick(&mut self, deadline: Instant, clock: RunClock) -> News {
        match &mut self.machine {
            Some(machine) => machine.tick(&mut self.seen, deadline, clock).await,
            None => News::default(),
        }
    }

    /// The faults that have come since the last call, for when there is no tick to bring them.
    pub(crate) fn faults(&mut self, clock: RunClock) -> Vec<Sighting> {
        self.machine.as_mut().map(|machine| machine.faults(clock)).unwrap_or_default()
    }

    /// Closes every GPU device file, until the next tick. The future is false if a driver is stuck.
    pub(crate) fn release(&mut self) -> impl Future<Output = bool> + use<> {
        let sources = self.machine.as_mut().map(|machine| {
            machine.reread_all = true;
            (Arc::clone(&machine.nvml), Arc::clone(&machine.opencl))
        });
        async move {
            let Some((nvml, opencl)) = sources else { return true };
            nvml.lock().await.release().await & opencl.lock().await.release().await
        }
    }
}

/// A full reading of sysfs, with what the next ticks compare against and read from.
type Survey = (Outcome<Sysfs>, Glance, Sensors);

struct Machine {
    root: Arc<Path>,
    time_limit: Duration,
    kernel_log: Option<KernelLog>,
    nvml: Arc<Mutex<NvmlSource>>,
    opencl: Arc<Mutex<OpenclSource>>,
    sensors: Arc<Mutex<Sensors>>,
    last_survey: Option<Arc<(Sysfs, Glance)>>,
    survey_job: Job<Option<Survey>>,
    sensors_job: Job<BTreeMap<PciAddress, Readings>>,
    nvml_job: Job<nvml::Answer>,
    opencl_job: Job<Outcome<Vec<OpenclPlatform>>>,
    owners_job: Job<BTreeMap<u32, ProcessOwner>>,
    surveyed_at: Instant,
    nvml_opened_at: Instant,
    opencl_asked_at: Instant,
    reread_all: bool,
    reopen_nvml: bool,
    relist_opencl: bool,
    xids: Vec<(String, u32)>,
}

impl Machine {
    fn new(options: &MachineOptions, seen: &mut Observations) -> Self {
        let kernel_log;
        (kernel_log, seen.kmsg) = KernelLog::open(&options.sysroot);
        Self {
            root: options.sysroot.as_path().into(),
            time_limit: options.probe_timeout,
            kernel_log,
            nvml: Arc::new(NvmlSource::new(options.probe_timeout).into()),
            opencl: Arc::new(OpenclSource::new(options.probe_timeout).into()),
            sensors: Arc::default(),
            last_survey: None,
            survey_job: Job::default(),
            sensors_job: Job::default(),
            nvml_job: Job::default(),
            opencl_job: Job::default(),
            owners_job: Job::default(),
            surveyed_at: Instant::now(),
            nvml_opened_at: Instant::now(),
            opencl_asked_at: Instant::now(),
            reread_all: false,
            reopen_nvml: false,
            relist_opencl: false,
            xids: Vec::new(),
        }
    }

    async fn read_everything(&mut self, seen: &mut Observations, paused: bool) {
        self.survey(seen, Instant::now() + self.time_limit).await;
        if paused {
            let reason = "not read while the agent is paused";
            seen.nvml = Outcome::without_answer(Status::Absent, reason);
            seen.opencl = Outcome::without_answer(Status::Absent, reason);
            self.reread_all = true;
            return;
        }
        let only = awake_nvidia_gpus(&seen.sysfs.found);
        let (mut nvml, mut opencl) = (self.nvml.lock().await, self.opencl.lock().await);
        let answer;
        (answer, seen.opencl) = tokio::join!(nvml.read(only), opencl.read());
        drop((nvml, opencl));
        self.take_nvml(seen, answer);
        (self.reopen_nvml, self.relist_opencl) = (false, false);
        let deadline = Instant::now() + self.time_limit;
        self.read_sensors(seen, deadline).await;
        self.read_owners(&mut seen.samples, deadline).await;
    }

    async fn tick(&mut self, seen: &mut Observations, deadline: Instant, clock: RunClock) -> News {
        seen.samples.nvml.clear();
        seen.samples.sysfs.clear();
        if std::mem::take(&mut self.reread_all) {
            (self.last_survey, self.reopen_nvml, self.relist_opencl) = (None, true, true);
        }
        // A stuck source must leave the others some of the time.
        let halfway = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
        let mut facts = self.survey(seen, halfway).await;
        facts |= self.start_nvml(seen).await;
        self.read_sensors(seen, halfway).await;
        facts |= self.finish_nvml(seen, deadline).await;
        facts |= self.read_opencl(seen).await;
        self.read_owners(&mut seen.samples, deadline).await;
        News { facts, faults: self.faults(clock) }
    }

    /// Glances at sysfs, and reads it in full if that shows a change or the time has come.
    async fn survey(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        let root = Arc::clone(&self.root);
        let last = self.last_survey.clone().filter(|_| self.surveyed_at.elapsed() < SYSFS_EVERY);
        self.survey_job.start_blocking(move || survey(&root, last.as_deref()));
        match self.survey_job.finish_by(deadline).await {
            Some(Some((outcome, glance, sensors))) => {
                let changed = self.last_survey.as_ref().is_none_or(|last| last.1 != glance);
                self.reopen_nvml |= changed;
                self.relist_opencl |= gpu_drivers(&outcome.found) != gpu_drivers(&seen.sysfs.found);
                self.last_survey = Some(Arc::new((outcome.found.clone(), glance)));
                (self.sensors, self.surveyed_at) = (Arc::new(sensors.into()), Instant::now());
                seen.sysfs = outcome;
                true
            }
            None if self.survey_job.age() >= Some(self.time_limit) => {
                self.time_out_sysfs(seen, "reading sysfs")
            }
            Some(None) | None => false,
        }
    }

    /// What was found before is kept: the GPUs have not gone because a file is slow.
    fn time_out_sysfs(&mut self, seen: &mut Observations, what: &str) -> bool {
        self.last_survey = None;
        seen.sysfs.reason = Some(format!("{what} gave no answer within {:?}", self.time_limit));
        std::mem::replace(&mut seen.sysfs.status, Status::TimedOut) != Status::TimedOut
    }

    async fn read_sensors(&mut self, seen: &mut Observations, deadline: Instant) {
        self.sensors_job.finished().await;
        let sensors = Arc::clone(&self.sensors);
        let by_nvml = nvml_addresses(&seen.nvml.found);
        self.sensors_job.start_blocking(move || sensors.blocking_lock().read(&by_nvml));
        let prompt = self.sensors_job.age() < Some(Duration::from_millis(50));
        if let Some(readings) = self.sensors_job.finish_by(deadline).await.filter(|_| prompt) {
            seen.samples.sysfs = readings;
        }
    }

    async fn start_nvml(&mut self, seen: &mut Observations) -> bool {
        let facts = self.finish_nvml_late(seen).await;
        if self.nvml_job.age().is_some() {
            return facts;
        }
        let retry = self.nvml_opened_at.elapsed() >= RETRY_EVERY && nvml_lacks_a_gpu(seen);
        let reopen = std::mem::take(&mut self.reopen_nvml) || retry;
        if reopen {
            self.nvml_opened_at = Instant::now();
        }
        let (source, only) = (Arc::clone(&self.nvml), awake_nvidia_gpus(&seen.sysfs.found));
        self.nvml_job.start(async move {
            let mut source = source.lock().await;
            if reopen {
                source.close();
            }
            source.read(only).await
        });
        facts
    }

    /// Collects an answer that missed the last tick's deadline.
    async fn finish_nvml_late(&mut self, seen: &mut Observations) -> bool {
        let age = self.nvml_job.age();
        let answer = self.nvml_job.finished().await;
        self.take_nvml_of_age(seen, answer, age)
    }

    async fn finish_nvml(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        let age = self.nvml_job.age();
        let answer = self.nvml_job.finish_by(deadline).await;
        self.take_nvml_of_age(seen, answer, age)
    }

    /// Samples that were asked for over a second before this tick are not this tick's.
    fn take_nvml_of_age(
        &mut self,
        seen: &mut Observations,
        answer: Option<nvml::Answer>,
        age: Option<Duration>,
    ) -> bool {
        answer.is_some_and(|mut answer| {
            if age > Some(Duration::from_secs(1)) {
                answer.samples.clear();
            }
            self.take_nvml(seen, answer)
        })
    }

    fn take_nvml(&mut self, seen: &mut Observations, answer: nvml::Answer) -> bool {
        seen.samples.nvml = answer.samples;
        self.xids.extend(answer.xids);
        let Some(facts) = answer.facts else { return false };
        self.relist_opencl |= facts.status == Status::Ok
            && opencl_visible(&facts.found) != opencl_visible(&seen.nvml.found);
        seen.nvml = facts;
        true
    }

    /// Listing takes long, so no tick waits for it.
    async fn read_opencl(&mut self, seen: &mut Observations) -> bool {
        let listing = self.opencl_job.finished().await;
        let listed = listing.map(|listing| seen.opencl = listing).is_some();
        let since = self.opencl_asked_at.elapsed();
        let would_wake =
            seen.sysfs.found.gpus().any(|(_, gpu)| gpu.is_asleep() && !gpu.is_passed_through());
        let all = self.relist_opencl || since >= OPENCL_EVERY;
        let retry = seen.opencl.status.is_trouble() && since >= RETRY_EVERY;
        if (all || retry) && !would_wake && self.opencl_job.age().is_none() {
            (self.relist_opencl, self.opencl_asked_at) = (false, Instant::now());
            let source = Arc::clone(&self.opencl);
            self.opencl_job.start(async move {
                let mut source = source.lock().await;
                if all {
                    source.forget();
                }
                source.read().await
            });
        }
        listed
    }

    async fn read_owners(&mut self, samples: &mut Samples, deadline: Instant) {
        let pids: Vec<_> = samples
            .nvml
            .values()
            .flat_map(|gpu| &gpu.processes)
            .map(|process| process.pid)
            .collect();
        if pids.iter().any(|pid| !samples.owners.contains_key(pid)) {
            let (root, pids) = (Arc::clone(&self.root), pids.clone());
            self.owners_job.start_blocking(move || processes::owners(&root, &pids));
        }
        samples.owners.extend(self.owners_job.finish_by(deadline).await.unwrap_or_default());
        samples.owners.retain(|pid, _| pids.contains(pid));
    }

    /// The log comes first, so that a storm takes its id and its words from there.
    fn faults(&mut self, clock: RunClock) -> Vec<Sighting> {
        let mut faults = self.kernel_log.as_mut().map(|log| log.read(clock)).unwrap_or_default();
        faults.extend(self.xids.drain(..).filter_map(|(bus_id, code)| {
            Some(Sighting {
                kind: FaultKind::Xid,
                code,
                pci: bus_id.parse().ok()?,
                time_ms: clock.now_ms(),
                message: None,
                fatal: false,
                witness: Witness::Nvml,
                sequence: None,
            })
        }));
        faults
    }
}

fn survey(root: &Path, last: Option<&(Sysfs, Glance)>) -> Option<Survey> {
    if last.is_some_and(|(sysfs, glance)| sysfs::glance(root, sysfs) == *glance) {
        return None;
    }
    let (outcome, glance) = sysfs::observe(root);
    let sensors = Sensors::find(root, &outcome.found);
    Some((outcome, glance, sensors))
}

fn gpu_drivers(sysfs: &Sysfs) -> Vec<(PciAddress, Option<&str>)> {
    sysfs.gpus().map(|(&address, gpu)| (address, gpu.driver_name())).collect()
}

/// What decides which devices NVIDIA's OpenCL lists.
fn opencl_visible(nvml: &Nvml) -> impl PartialEq {
    let gpus = nvml.gpus.iter().map(|gpu| (&gpu.bus_id, &gpu.lost, &gpu.mig_devices));
    (&nvml.driver_version, gpus.collect::<Vec<_>>())
}

fn nvml_addresses(nvml: &Nvml) -> Vec<PciAddress> {
    nvml.gpus.iter().filter_map(|gpu| gpu.bus_id.as_ref()?.parse().ok()).collect()
}

fn nvidia_gpus(sysfs: &Sysfs, asleep: bool) -> impl Iterator<Item = PciAddress> {
    let gpus = sysfs
        .gpus()
        .filter(move |(_, gpu)| gpu.driver_name() == Some("nvidia") && gpu.is_asleep() == asleep);
    gpus.map(|(&address, _)| address)
}

/// The GPUs that NVML may open, or `None` for all.
fn awake_nvidia_gpus(sysfs: &Sysfs) -> Option<Vec<PciAddress>> {
    nvidia_gpus(sysfs, true).next().map(|_| nvidia_gpus(sysfs, false).collect())
}

fn nvml_lacks_a_gpu(seen: &Observations) -> bool {
    let nvml = &seen.nvml.found;
    let answering = nvml.gpus.iter().filter(|gpu| gpu.lost.is_none()).count();
    let expected =
        nvidia_gpus(&seen.sysfs.found, false).count().max(nvml.gpus.len() + nvml.errors.len());
    seen.nvml.status == Status::Ok && answering < expected
}
