//! Reads the sensors, processes and Xids of the GPUs under test, and passes them to the sessions.

use std::{collections::BTreeMap, env, path::PathBuf, time::Duration};

use gpuinv_model::Readings;
use gpuinv_proto::v1::{FaultKind, GpuFacts, Process};
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep_until},
};

use crate::{
    clock::RunClock,
    collector::Collector,
    correlate,
    job_files::JobFile,
    observations::{FaultEvent, Observations},
    vanished_gpus,
};

/// Short enough to let go of a GPU well within a second.
const INTERVAL: Duration = Duration::from_millis(100);
const READ_TIMEOUT: Duration = Duration::from_millis(400);

/// One GPU at one moment. For another device it has only the time.
pub(super) struct Sample {
    /// When the read began.
    pub time: Instant,
    /// NVML knows the GPU, but did not answer.
    pub is_silent: bool,
    /// Why NVML no longer reaches the GPU.
    pub lost: Option<String>,
    pub readings: Readings,
    pub processes: Vec<Process>,
    /// A Slurm job that has been given the GPU.
    pub job: Option<String>,
    /// Since the last sample.
    pub xids: Vec<u32>,
}

pub(super) struct Monitor {
    collector: Collector,
    clock: RunClock,
    /// The agent's folder, which has the files of jobs.
    state_dir: Option<PathBuf>,
}

impl Monitor {
    pub(super) fn new(collector: Collector, state_dir: Option<PathBuf>) -> Self {
        Self { collector, clock: RunClock::start(), state_dir }
    }

    /// The job that has each slot. The job in which the tests run is no other user.
    fn jobs(&self, gpus: &[GpuFacts]) -> BTreeMap<String, String> {
        let own = env::var("SLURM_JOB_ID").ok();
        let files = self.state_dir.as_deref().map(JobFile::read_all).unwrap_or_default();
        let others =
            files.iter().filter(|file| file.is_running() && Some(&file.job) != own.as_ref());
        others
            .flat_map(|file| file.devices(gpus).into_iter().map(|it| (it.slot, file.job.clone())))
            .collect()
    }

    /// Sends samples until every receiver is gone.
    pub(super) async fn follow(
        &mut self,
        watchers: &[(Option<&GpuFacts>, UnboundedSender<Sample>)],
    ) {
        // The kernel log also has the faults from before the tests.
        self.collector.faults(self.clock);
        let earlier = self.state_dir.as_deref().map(vanished_gpus::load).unwrap_or_default();
        let all_gpus =
            vanished_gpus::merge(&correlate::inventory(&self.collector.seen).gpus, &earlier);
        while watchers.iter().any(|(_, sender)| !sender.is_closed()) {
            let time = Instant::now();
            let faults = self.collector.tick(time + READ_TIMEOUT, self.clock).await.faults;
            let jobs = self.jobs(&all_gpus);
            for (gpu, sender) in watchers {
                let job = gpu.and_then(|gpu| jobs.get(&gpu.slot)).cloned();
                // A session that has ended needs no more samples.
                let _ = sender
                    .send(Sample { job, ..sample(*gpu, &self.collector.seen, &faults, time) });
            }
            sleep_until(time + INTERVAL).await;
        }
    }
}

fn sample(
    gpu: Option<&GpuFacts>,
    seen: &Observations,
    faults: &[FaultEvent],
    time: Instant,
) -> Sample {
    let unknown = GpuFacts::default();
    let gpu = gpu.unwrap_or(&unknown);
    let pci = correlate::address(gpu);
    // NVML numbers the GPUs again if it restarts after losing one.
    let in_nvml = seen.nvml.found.gpus.iter().find(|listed| match pci {
        Some(pci) => listed.bus_id.as_ref().and_then(|id| id.parse().ok()) == Some(pci),
        None => Some(listed.index) == gpu.index,
    });
    let index = in_nvml.map(|listed| listed.index);
    let now = GpuFacts { index, pci: gpu.pci.clone(), ..GpuFacts::default() };
    let is_ours = |fault: &&FaultEvent| {
        fault.kind == FaultKind::Xid && pci.is_some_and(|pci| pci.same_device(fault.pci))
    };
    Sample {
        time,
        is_silent: gpu.index.is_some()
            && index.is_none_or(|it| !seen.samples.nvml.contains_key(&it)),
        lost: in_nvml.and_then(|listed| listed.lost.clone()),
        readings: correlate::readings(&now, &seen.samples),
        processes: correlate::processes(&[now], &seen.samples),
        job: None,
        xids: faults.iter().filter(is_ours).map(|fault| fault.code).collect(),
    }
}
