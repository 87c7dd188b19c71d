//! Reads NVML at each tick, and restarts it when its GPUs differ from those on the PCI bus.

use std::{sync::Arc, time::Duration};

use gpuinv_model::{Metric, PciAddress};
use gpuinv_proto::v1::FaultKind;
use tokio::{sync::Mutex, time::Instant};

use super::{MAX_SAMPLE_AGE, RETRY_INTERVAL};
use crate::{
    background::BackgroundTask,
    clock::RunClock,
    observations::{FaultEvent, FaultOrigin, Nvml, Observations, Status, Sysfs},
    sources::nvml::{Answer, NvmlSource},
};

pub(super) struct NvmlPoller {
    source: Arc<Mutex<NvmlSource>>,
    task: BackgroundTask<Answer>,
    /// The GPUs on the bus when NVML last started, and that time. NVML lists GPUs only at its
    /// start.
    opened: Option<(NvidiaGpus, Instant)>,
    xids: Vec<(String, u32)>,
    wants_facts: bool,
}

/// The GPUs that are bound to NVIDIA's driver.
#[derive(PartialEq)]
struct NvidiaGpus {
    awake: Vec<PciAddress>,
    any_asleep: bool,
}

impl NvidiaGpus {
    fn find(sysfs: &Sysfs) -> Self {
        let all = || sysfs.gpus().filter(|(_, gpu)| gpu.driver_name() == Some("nvidia"));
        Self {
            awake: all().filter(|(_, gpu)| !gpu.is_asleep()).map(|(&address, _)| address).collect(),
            any_asleep: all().any(|(_, gpu)| gpu.is_asleep()),
        }
    }

    fn any_missing_from(&self, nvml: &Nvml) -> bool {
        let answering = nvml.gpus.iter().filter(|gpu| gpu.lost.is_none()).count();
        answering < self.awake.len().max(nvml.gpus.len() + nvml.errors.len())
    }
}

impl NvmlPoller {
    pub(super) fn new(time_limit: Duration) -> Self {
        let source = Arc::new(NvmlSource::new(time_limit).into());
        Self {
            source,
            task: BackgroundTask::default(),
            opened: None,
            xids: Vec::new(),
            wants_facts: false,
        }
    }

    /// Makes the next read include the facts.
    pub(super) fn request_facts(&mut self) {
        self.wants_facts = true;
    }

    /// Reads NVML once. Restarts it first if the GPUs on the bus have changed.
    pub(super) fn read(&mut self, sysfs: &Sysfs) -> impl Future<Output = Answer> + use<> {
        let gpus = NvidiaGpus::find(sysfs);
        let only = gpus.any_asleep.then(|| gpus.awake.clone());
        let reopen = self.opened.as_ref().is_none_or(|(known, _)| *known != gpus);
        if reopen {
            self.opened = Some((gpus, Instant::now()));
        }
        let (source, wants_facts) =
            (Arc::clone(&self.source), std::mem::take(&mut self.wants_facts));
        async move {
            let mut source = source.lock().await;
            if wants_facts {
                source.request_facts();
            }
            if reopen {
                source.close();
            }
            source.read(only).await
        }
    }

    /// Collects a late answer and starts the next read. Returns whether facts were read again.
    pub(super) async fn poll(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        let mut facts = false;
        let fresh = self.task.age() <= Some(MAX_SAMPLE_AGE);
        if let Some(mut late) = self.task.finished().await {
            late.samples.retain(|_, _| fresh);
            facts |= self.apply(seen, late);
        }
        if self.task.is_late() {
            return facts;
        }
        self.opened.take_if(|(gpus, at)| {
            let lacking = seen.nvml.status == Status::Ok && gpus.any_missing_from(&seen.nvml.found);
            lacking && at.elapsed() >= RETRY_INTERVAL
        });
        let read = self.read(&seen.sysfs.found);
        self.task.start(read);
        let answer = self.task.finish_by(deadline).await;
        facts | answer.is_some_and(|answer| self.apply(seen, answer))
    }

    /// Stores an answer in `seen`. Returns whether it contained facts.
    pub(super) fn apply(&mut self, seen: &mut Observations, mut answer: Answer) -> bool {
        // Energy is part of the slow reads, which often finish after a short tick. Keep the value
        // from such a late answer.
        for (index, sample) in &mut answer.samples {
            let energy = &mut sample.readings[Metric::Energy];
            *energy = energy.or_else(|| seen.samples.nvml.get(index)?.readings[Metric::Energy]);
        }
        seen.samples.nvml = answer.samples;
        self.xids.extend(answer.xids);
        answer.facts.map(|facts| seen.nvml = facts).is_some()
    }

    /// Whether NVML is late, or does not report a GPU that is on the bus.
    pub(super) fn needs_recheck(&self, seen: &Observations) -> bool {
        self.task.is_late()
            || NvidiaGpus::find(&seen.sysfs.found).any_missing_from(&seen.nvml.found)
    }

    pub(super) fn drain_xids(&mut self, clock: RunClock) -> impl Iterator<Item = FaultEvent> {
        self.xids.drain(..).filter_map(move |(bus_id, code)| {
            Some(FaultEvent {
                kind: FaultKind::Xid,
                code,
                pci: bus_id.parse().ok()?,
                time_ms: clock.now_ms(),
                message: None,
                fatal: false,
                origin: FaultOrigin::Nvml,
                sequence: None,
            })
        })
    }

    pub(super) fn release(&self) -> impl Future<Output = bool> + use<> {
        let source = Arc::clone(&self.source);
        async move { source.lock().await.release().await }
    }
}

/// The GPUs that NVML has opened.
pub(super) fn addresses(nvml: &Nvml) -> Vec<PciAddress> {
    nvml.gpus.iter().filter_map(|gpu| gpu.bus_id.as_ref()?.parse().ok()).collect()
}
