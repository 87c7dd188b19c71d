//! Lists the OpenCL devices again when the other sources show a change. Listing is slow, so ticks
//! do not wait for it.

use std::{sync::Arc, time::Duration};

use gpuinv_model::PciAddress;
use tokio::{sync::Mutex, time::Instant};

use super::RETRY_INTERVAL;
use crate::{
    background::BackgroundTask,
    observations::{MigDevice, Observations, Outcome, Status, Sysfs},
    sources::{
        cadence::Cadence,
        opencl::{Listing, OpenclSource, icd},
    },
};

const LIST_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct OpenclPoller {
    source: Arc<Mutex<OpenclSource>>,
    task: BackgroundTask<Listing>,
    asked_at: Instant,
    /// The fingerprint at the last listing. `None` forces a new listing from every driver.
    listed_for: Option<DeviceFingerprint>,
    icds: Vec<icd::Icd>,
    icd_cadence: Cadence,
}

/// The state that decides which devices the OpenCL drivers list.
#[derive(PartialEq)]
struct DeviceFingerprint {
    kernel_drivers: Vec<(PciAddress, Option<String>)>,
    kfd_nodes: usize,
    icds: Vec<icd::Icd>,
    nvidia_version: Option<String>,
    nvidia_gpus: Vec<(Option<String>, Vec<MigDevice>)>,
}

impl DeviceFingerprint {
    fn new(seen: &Observations, icds: &[icd::Icd]) -> Self {
        let (sysfs, nvml) = (&seen.sysfs.found, &seen.nvml.found);
        let answering = nvml.gpus.iter().filter(|gpu| gpu.lost.is_none());
        Self {
            kernel_drivers: sysfs.gpus().map(|(&at, gpu)| (at, gpu.driver.clone())).collect(),
            kfd_nodes: sysfs.kfd.len(),
            icds: icds.to_vec(),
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
        Self {
            source,
            task: BackgroundTask::default(),
            asked_at: Instant::now(),
            listed_for: None,
            icds: icd::installed(),
            icd_cadence: Cadence::SEARCH,
        }
    }

    /// Makes the first listing. The error is a sleeping GPU that listing would wake.
    pub(super) async fn read(&self, sysfs: &Sysfs) -> Result<Listing, PciAddress> {
        match would_wake(sysfs) {
            Some(gpu) => Err(gpu),
            None => Ok(self.source.lock().await.read().await),
        }
    }

    /// Stores the result of [`OpenclPoller::read`]. Call it after the other sources have been read.
    pub(super) fn apply(&mut self, seen: &mut Observations, listing: Result<Listing, PciAddress>) {
        self.listed_for = listing.is_ok().then(|| DeviceFingerprint::new(seen, &self.icds));
        seen.opencl = listing.unwrap_or_else(|gpu| {
            let reason = format!("not listed, because that would wake the sleeping GPU at {gpu}");
            Outcome::without_answer(Status::Absent, reason)
        });
    }

    /// Collects a finished listing, and starts one if it is due. Returns whether one was collected.
    pub(super) async fn poll(&mut self, seen: &mut Observations) -> bool {
        let listed = self.task.finished().await.map(|listing| seen.opencl = listing).is_some();
        if self.icd_cadence.tick() {
            self.icds = icd::installed();
        }
        let (now, since) = (DeviceFingerprint::new(seen, &self.icds), self.asked_at.elapsed());
        let changed = self.listed_for.as_ref().is_none_or(|before| {
            // A failure of NVML does not mean that the devices changed, and a failing driver should
            // get no more requests.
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
        self.icd_cadence.reset();
        let source = Arc::clone(&self.source);
        async move { source.lock().await.release().await }
    }
}

/// Finds a sleeping GPU that one of the installed OpenCL drivers may open.
fn would_wake(sysfs: &Sysfs) -> Option<PciAddress> {
    let mut asleep = sysfs.gpus().filter(|(_, gpu)| {
        gpu.is_asleep() && gpu.driver_name().is_some() && !gpu.is_passed_through()
    });
    let may_be_opened = |vendor| icd::installed().iter().any(|icd| icd.may_open(vendor));
    asleep.find(|(_, gpu)| gpu.vendor().is_some_and(may_be_opened)).map(|(&address, _)| address)
}
