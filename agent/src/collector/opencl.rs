//! Lists OpenCL's devices again when the other sources show a change. That is slow, so no tick waits.

use std::{sync::Arc, time::Duration};

use gpuinv_model::PciAddress;
use tokio::{sync::Mutex, time::Instant};

use super::RETRY_INTERVAL;
use crate::{
    background::BackgroundTask,
    observations::{MigDevice, Observations, Outcome, Status, Sysfs},
    sources::opencl::{Listing, OpenclSource, icd},
};

const LIST_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct OpenclPoller {
    source: Arc<Mutex<OpenclSource>>,
    task: BackgroundTask<Listing>,
    asked_at: Instant,
    /// `None` when every driver is to be asked, whatever the machine looks like.
    listed_for: Option<DeviceFingerprint>,
}

/// What decides which devices the drivers list.
#[derive(PartialEq)]
struct DeviceFingerprint {
    kernel_drivers: Vec<(PciAddress, Option<String>)>,
    kfd_nodes: usize,
    icds: Vec<icd::Icd>,
    nvidia_version: Option<String>,
    nvidia_gpus: Vec<(Option<String>, Vec<MigDevice>)>,
}

impl DeviceFingerprint {
    fn new(seen: &Observations) -> Self {
        let (sysfs, nvml) = (&seen.sysfs.found, &seen.nvml.found);
        let answering = nvml.gpus.iter().filter(|gpu| gpu.lost.is_none());
        Self {
            kernel_drivers: sysfs.gpus().map(|(&at, gpu)| (at, gpu.driver.clone())).collect(),
            kfd_nodes: sysfs.kfd.len(),
            icds: icd::installed(),
            nvidia_version: nvml.driver_version.clone(),
            nvidia_gpus: answering
                .map(|gpu| (gpu.bus_id.clone(), gpu.mig_devices.clone()))
                .collect(),
        }
    }
}

impl OpenclPoller {
    pub(super) fn new(time_limit: Duration) -> Self {
        let source = Arc::new(OpenclSource::new(time_limit).into());
        Self { source, task: BackgroundTask::default(), asked_at: Instant::now(), listed_for: None }
    }

    /// The first listing, or else the sleeping GPU that it would wake.
    pub(super) async fn read(&self, sysfs: &Sysfs) -> Result<Listing, PciAddress> {
        match would_wake(sysfs) {
            Some(gpu) => Err(gpu),
            None => Ok(self.source.lock().await.read().await),
        }
    }

    /// Takes what [`OpenclPoller::read`] gave, once the other sources have answered too.
    pub(super) fn apply(&mut self, seen: &mut Observations, listing: Result<Listing, PciAddress>) {
        self.listed_for = listing.is_ok().then(|| DeviceFingerprint::new(seen));
        seen.opencl = listing.unwrap_or_else(|gpu| {
            let reason = format!("not listed, because that would wake the sleeping GPU at {gpu}");
            Outcome::without_answer(Status::Absent, reason)
        });
    }

    /// Whether a new listing has come.
    pub(super) async fn poll(&mut self, seen: &mut Observations) -> bool {
        let listed = self.task.finished().await.map(|listing| seen.opencl = listing).is_some();
        let (now, since) = (DeviceFingerprint::new(seen), self.asked_at.elapsed());
        let changed = self.listed_for.as_ref().is_none_or(|before| {
            // NVML's own failure is no change of the devices, and no time to ask more of its driver.
            let nvml_failed = seen.nvml.status.is_failure();
            if nvml_failed { before.kernel_drivers != now.kernel_drivers } else { *before != now }
        });
        let ask_all = changed || since >= LIST_INTERVAL;
        let retry = seen.opencl.status.is_failure() && since >= RETRY_INTERVAL;
        let idle = self.task.age().is_none();
        if (ask_all || retry) && idle && would_wake(&seen.sysfs.found).is_none() {
            self.asked_at = Instant::now();
            if ask_all {
                self.listed_for = Some(now);
            }
            let source = Arc::clone(&self.source);
            self.task.start(async move {
                let mut source = source.lock().await;
                if ask_all {
                    source.invalidate();
                }
                source.read().await
            });
        }
        listed
    }

    pub(super) fn is_listing(&self) -> bool {
        self.task.age().is_some()
    }

    pub(super) fn release(&mut self) -> impl Future<Output = bool> + use<> {
        self.listed_for = None;
        let source = Arc::clone(&self.source);
        async move { source.lock().await.release().await }
    }
}

/// A sleeping GPU that one of the installed drivers may open.
fn would_wake(sysfs: &Sysfs) -> Option<PciAddress> {
    let mut asleep = sysfs.gpus().filter(|(_, gpu)| {
        gpu.is_asleep() && gpu.driver_name().is_some() && !gpu.is_passed_through()
    });
    let may_be_opened = |vendor| icd::installed().iter().any(|icd| icd.may_open(vendor));
    asleep.find(|(_, gpu)| gpu.vendor().is_some_and(may_be_opened)).map(|(&address, _)| address)
}
