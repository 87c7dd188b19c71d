//! Runs the pollers in order, and passes each one what the earlier ones found.

use std::{path::Path, sync::Arc, time::Duration};

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::FaultKind;
use tokio::time::Instant;

use super::{
    clients::ClientPoller,
    nvml::{self, NvmlPoller},
    opencl::OpenclPoller,
    owners::OwnerPoller,
    ports::PortPoller,
    sensors::SensorPoller,
    sysfs::SysfsPoller,
};
use crate::{
    clock::RunClock,
    observations::{FaultEvent, Observations, Outcome, Status, Sysfs},
    options::LiveOptions,
    sources::{cadence::Cadence, kmsg::KernelLog},
};

pub(super) struct Pollers {
    time_limit: Duration,
    kernel_log: Option<KernelLog>,
    sysfs: SysfsPoller,
    bus_cadence: Cadence,
    sensors: SensorPoller,
    ports: PortPoller,
    clients: ClientPoller,
    nvml: NvmlPoller,
    opencl: OpenclPoller,
    owners: OwnerPoller,
}

impl Pollers {
    pub(super) fn new(options: &LiveOptions, seen: &mut Observations) -> Self {
        let root: Arc<Path> = options.sysroot.as_path().into();
        let time_limit = options.probe.time_limit;

        Self {
            time_limit,
            kernel_log: KernelLog::open(&root, seen),
            sysfs: SysfsPoller::new(Arc::clone(&root)),
            bus_cadence: Cadence::STATE,
            sensors: SensorPoller::default(),
            ports: PortPoller::new(Arc::clone(&root)),
            clients: ClientPoller::new(Arc::clone(&root)),
            nvml: NvmlPoller::new(time_limit),
            opencl: OpenclPoller::new(time_limit),
            owners: OwnerPoller::new(root),
        }
    }

    /// The first read, in which each source gets its full time limit.
    pub(super) async fn read_everything(&mut self, seen: &mut Observations, paused: bool) {
        let time_limit = self.time_limit;
        let deadline = || Instant::now() + time_limit;
        if !self.check_bus(seen, deadline()).await {
            seen.sysfs.found = self.sysfs.read_without_drivers(deadline()).await;
        }
        self.ports.start(&seen.sysfs.found.ports).await;
        if paused {
            let reason = "not read while the agent is paused";
            seen.nvml = Outcome::without_answer(Status::Absent, reason);
            seen.opencl = Outcome::without_answer(Status::Absent, reason);
        } else {
            let sysfs = &seen.sysfs.found;
            let (answer, listing) = tokio::join!(self.nvml.read(sysfs), self.opencl.read(sysfs));
            self.nvml.apply(seen, answer);
            self.opencl.apply(seen, listing);
            self.sensors.start(&nvml::addresses(&seen.nvml.found)).await;
            self.clients.start().await;
            seen.samples.sysfs = self.sensors.finish(deadline()).await;
            self.clients.finish(&mut seen.samples, deadline()).await;
            self.owners.read(&mut seen.samples, deadline()).await;
        }
        self.ports.finish(seen, deadline(), time_limit).await;
        self.update_sysfs_status(&mut seen.sysfs);
    }

    /// Polls every source. Returns whether facts were read again.
    pub(super) async fn tick(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        seen.samples.nvml.clear();
        // The other pollers depend on sysfs, but a slow sysfs read may use only half of the time.
        let halfway = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
        // NVML notices by itself when one of its GPUs goes, so the bus can be checked less often.
        let by_nvml = nvml::addresses(&seen.nvml.found);
        let all_by_nvml =
            !by_nvml.is_empty() && seen.sysfs.found.gpus().all(|(gpu, _)| by_nvml.contains(gpu));
        let checks_bus = self.bus_cadence.tick() || !all_by_nvml || self.sysfs.has_work();
        let mut facts = checks_bus && self.check_bus(seen, halfway).await;

        self.sensors.start(&by_nvml).await;
        self.clients.start().await;
        self.ports.start(&seen.sysfs.found.ports).await;
        facts |= self.nvml.poll(seen, deadline).await;
        if facts && !checks_bus {
            // Otherwise a GPU that has left the bus would first be reported as unresponsive.
            self.check_bus(seen, deadline).await;
        }
        seen.samples.sysfs = self.sensors.finish(deadline).await;
        if self.sensors.take_has_new_facts() {
            self.sysfs.invalidate();
        }
        facts |= self.clients.finish(&mut seen.samples, deadline).await;
        self.owners.read(&mut seen.samples, deadline).await;
        facts |= self.ports.finish(seen, deadline, self.time_limit).await;
        facts |= self.opencl.poll(seen).await;
        facts | self.update_sysfs_status(&mut seen.sysfs)
    }

    pub(super) fn needs_recheck(&self, seen: &Observations) -> bool {
        let has_failure = seen.failures().next().is_some();
        has_failure || self.nvml.needs_recheck(seen) || self.opencl.is_listing()
    }

    /// Returns the kernel log's events before NVML's, so that a fault gets its id and message from
    /// the log.
    pub(super) fn faults(&mut self, clock: RunClock) -> Vec<FaultEvent> {
        let mut faults = self.kernel_log.as_mut().map(|log| log.read(clock)).unwrap_or_default();
        // A fault may have changed the facts. NVML's own events come with new ones.
        for fault in &faults {
            match fault.kind {
                FaultKind::Xid | FaultKind::Sxid => self.nvml.request_facts(),
                FaultKind::PcieUnrecovered => {
                    self.nvml.request_facts();
                    self.sysfs.invalidate();
                }
                _ => self.sysfs.invalidate(),
            }
        }
        faults.extend(self.nvml.drain_xids(clock));
        faults
    }

    /// Closes the GPUs. The hardware may change while they are closed, so the next tick reads
    /// everything again.
    pub(super) fn release(&mut self) -> impl Future<Output = bool> + use<> {
        self.sysfs.invalidate();
        let (nvml, opencl) = (self.nvml.release(), self.opencl.release());
        async move { tokio::join!(nvml, opencl) == (true, true) }
    }

    /// Returns whether sysfs was read in full.
    async fn check_bus(&mut self, seen: &mut Observations, deadline: Instant) -> bool {
        self.sysfs.start();
        let Some((sysfs, sensors)) = self.sysfs.finish(deadline).await else { return false };
        seen.sysfs = sysfs;
        self.sensors.replace(sensors);
        self.clients.set_gpus(&seen.sysfs.found);
        true
    }

    /// Marks sysfs as timed out while a read is stuck, and returns whether that changed anything.
    /// The GPUs found earlier are kept, because a slow file does not mean that they are gone.
    fn update_sysfs_status(&self, sysfs: &mut Outcome<Sysfs>) -> bool {
        let gpus = self.sensors.stuck_for(self.time_limit);
        let timed_out = |what: &str| {
            (Status::TimedOut, Some(format!("{what} gave no answer within {:?}", self.time_limit)))
        };
        let (status, reason) = if !gpus.is_empty() {
            let names: Vec<_> = gpus.iter().map(PciAddress::to_string).collect();
            timed_out(&format!("the sensors of {}", names.join(", ")))
        } else if self.sysfs.is_stuck_for(self.time_limit) {
            timed_out("a file in sysfs")
        } else {
            self.sysfs.last_status()
        };
        let changed =
            sysfs.status != status || sysfs.reason != reason || sysfs.found.stuck_gpus != gpus;
        sysfs.status = status;
        sysfs.reason = reason;
        sysfs.found.stuck_gpus = gpus;
        changed
    }
}
