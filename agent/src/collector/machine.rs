//! Runs the pollers in order, and tells each what the others have noticed.

use std::{mem, path::Path, sync::Arc, time::Duration};

use gpuinv_model::PciAddress;
use tokio::time::Instant;

use super::{
    nvml::{self, NvmlPoller},
    opencl::OpenclPoller,
    owners::OwnerPoller,
    sensors::SensorPoller,
    sysfs::BusPoller,
};
use crate::{
    clock::RunClock,
    observations::{Observations, Outcome, Sighting, Status, Sysfs},
    options::LiveOptions,
    sources::kmsg::KernelLog,
};

pub(super) struct Machine {
    time_limit: Duration,
    kernel_log: Option<KernelLog>,
    bus: BusPoller,
    sensors: SensorPoller,
    nvml: NvmlPoller,
    opencl: OpenclPoller,
    owners: OwnerPoller,
}

impl Machine {
    pub(super) fn new(options: &LiveOptions, seen: &mut Observations) -> Self {
        let root: Arc<Path> = options.sysroot.as_path().into();
        let time_limit = options.probe.time_limit;
        let (kernel_log, outcome) = KernelLog::open(&root);
        seen.kmsg = outcome;
        Self {
            time_limit,
            kernel_log,
            bus: BusPoller::new(Arc::clone(&root)),
            sensors: SensorPoller::default(),
            nvml: NvmlPoller::new(time_limit),
            opencl: OpenclPoller::new(time_limit),
            owners: OwnerPoller::new(root),
        }
    }

    /// Gives each source its full time limit.
    pub(super) async fn read_everything(&mut self, seen: &mut Observations, paused: bool) {
        let time_limit = self.time_limit;
        let deadline = || Instant::now() + time_limit;
        self.bus.start();
        if !self.finish_survey(seen, deadline()).await {
            seen.sysfs.found = self.bus.read_without_drivers(deadline()).await;
        }
        if paused {
            let reason = "not read while the agent is paused";
            seen.nvml = Outcome::without_answer(Status::Absent, reason);
            seen.opencl = Outcome::without_answer(Status::Absent, reason);
        } else {
            let sysfs = &seen.sysfs.found;
            let (answer, listing) = tokio::join!(self.nvml.read(sysfs), self.opencl.read(sysfs));
            self.nvml.take(seen, answer);
            self.opencl.take(seen, listing);
            self.sensors.start(&nvml::addresses(&seen.nvml.found)).await;
            seen.samples.sysfs = self.sensors.finish(deadline()).await;
            self.owners.read(&mut seen.samples, deadline()).await;
        }
        self.note_stuck_reads(&mut seen.sysfs);
    }

    /// Whether facts were read again.
    pub(super) async fn tick(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        seen.samples.nvml.clear();
        // The others depend on the survey, but a slow one must leave them some of the time.
        let halfway = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
        self.bus.start();
        let mut facts = self.finish_survey(seen, halfway).await;

        self.sensors.start(&nvml::addresses(&seen.nvml.found)).await;
        facts |= self.nvml.poll(seen, deadline).await;
        seen.samples.sysfs = self.sensors.finish(deadline).await;
        self.owners.read(&mut seen.samples, deadline).await;
        facts |= self.opencl.poll(seen).await;
        facts | self.note_stuck_reads(&mut seen.sysfs)
    }

    pub(super) fn is_unsettled(&self, seen: &Observations) -> bool {
        let in_trouble = seen.troubles().next().is_some();
        in_trouble || self.nvml.is_unsettled(seen) || self.opencl.is_listing()
    }

    /// The log comes first, so that a storm takes its id and its words from there.
    pub(super) fn faults(&mut self, clock: RunClock) -> Vec<Sighting> {
        let mut faults = self.kernel_log.as_mut().map(|log| log.read(clock)).unwrap_or_default();
        faults.extend(self.nvml.take_xids(clock));
        faults
    }

    /// Anything may change before the next tick, so that reads everything again.
    pub(super) fn release(&mut self) -> impl Future<Output = bool> + use<> {
        self.bus.forget();
        let (nvml, opencl) = (self.nvml.release(), self.opencl.release());
        async move { tokio::join!(nvml, opencl) == (true, true) }
    }

    async fn finish_survey(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        let Some((sysfs, sensors)) = self.bus.finish(deadline).await else { return false };
        seen.sysfs = sysfs;
        self.sensors.replace(sensors);
        true
    }

    /// What was found before is kept: the GPUs have not gone because a file is slow. True on a change.
    fn note_stuck_reads(&self, sysfs: &mut Outcome<Sysfs>) -> bool {
        let gpus = self.sensors.stuck_for(self.time_limit);
        let timed_out = |what: &str| {
            (Status::TimedOut, Some(format!("{what} gave no answer within {:?}", self.time_limit)))
        };
        let (status, reason) = if !gpus.is_empty() {
            let names: Vec<_> = gpus.iter().map(PciAddress::to_string).collect();
            timed_out(&format!("the sensors of {}", names.join(", ")))
        } else if self.bus.is_stuck_for(self.time_limit) {
            timed_out("a file in sysfs")
        } else {
            self.bus.last_status()
        };
        let before = (sysfs.status, sysfs.reason.take(), mem::take(&mut sysfs.found.stuck_gpus));
        let after = (status, reason, gpus);
        let changed = before != after;
        (sysfs.status, sysfs.reason, sysfs.found.stuck_gpus) = after;
        changed
    }
}
