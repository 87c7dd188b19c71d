//! Keeps the observations up to date, and never waits for a source past the tick's deadline.
//!
//! Each source has a poller, which decides when to read it again. `pollers` runs them together.

mod clients;
mod nvml;
mod opencl;
mod owners;
mod pollers;
mod ports;
mod sensors;
mod sysfs;

use std::time::Duration;

use anyhow::ensure;
use pollers::Pollers;
use tokio::time::Instant;

use crate::{
    clock::RunClock,
    observations::{FaultEvent, Observations},
    options::{LiveOptions, MachineOptions},
    recording,
};

/// The time between retries of a failed OpenCL driver, or of a GPU that NVML did not list.
const RETRY_INTERVAL: Duration = Duration::from_secs(8);
/// A late sample is dropped if its read started longer ago than this.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(1);

/// What one tick found, besides the samples.
#[derive(Default)]
pub(crate) struct Changes {
    /// Whether facts were read again. They may be the same as before.
    pub facts: bool,
    pub faults: Vec<FaultEvent>,
}

pub(crate) struct Collector {
    pub seen: Observations,
    /// `None` while a recording is replayed.
    pollers: Option<Pollers>,
}

impl Collector {
    /// Replays the recording if `--replay` was given, or else calls [`Collector::start_live`].
    pub(crate) async fn start(options: &MachineOptions, paused: bool) -> anyhow::Result<Self> {
        match &options.replay {
            Some(path) => Ok(Self::replay(recording::load(path)?)),
            None => Self::start_live(&options.live, paused).await,
        }
    }

    pub(crate) fn replay(seen: Observations) -> Self {
        Self { seen, pollers: None }
    }

    /// Reads every source once. If `paused`, no vendor library is loaded.
    pub(crate) async fn start_live(options: &LiveOptions, paused: bool) -> anyhow::Result<Self> {
        let root = &options.sysroot;
        ensure!(
            root.is_dir(),
            "--sysroot {} is not a folder; name the one that holds sys/",
            root.display()
        );
        let hostname = gpuinv_program::hostname();
        let mut seen = Observations { hostname, ..Observations::default() };
        let mut pollers = Pollers::new(options, &mut seen);
        pollers.read_everything(&mut seen, paused).await;
        Ok(Self { seen, pollers: Some(pollers) })
    }

    /// Reads new samples, and the facts that are due.
    pub(crate) async fn tick(&mut self, deadline: Instant, clock: RunClock) -> Changes {
        let Some(pollers) = &mut self.pollers else { return Changes::default() };
        let facts = pollers.tick(&mut self.seen, deadline).await;
        Changes { facts, faults: pollers.faults(clock) }
    }

    /// Whether a source has failed or is still being read, so that it may change before the next
    /// tick.
    pub(crate) fn needs_recheck(&self) -> bool {
        self.pollers.as_ref().is_some_and(|pollers| pollers.needs_recheck(&self.seen))
    }

    /// Returns the fault events since the last call, without reading any other source.
    pub(crate) fn faults(&mut self, clock: RunClock) -> Vec<FaultEvent> {
        self.pollers.as_mut().map(|pollers| pollers.faults(clock)).unwrap_or_default()
    }

    /// Closes every GPU device file until the next tick. Resolves to false if a driver is stuck.
    pub(crate) fn release(&mut self) -> impl Future<Output = bool> + use<> {
        let released = self.pollers.as_mut().map(Pollers::release);
        async move {
            let Some(released) = released else { return true };
            released.await
        }
    }
}
