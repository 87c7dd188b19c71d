//! Keeps the observations current, and never waits past a tick's deadline for any of them.
//!
//! Each source has a poller here, which decides when to read it again. `pollers` runs them together.

mod nvml;
mod opencl;
mod owners;
mod pollers;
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

/// How soon a failed OpenCL driver, or a GPU that NVML left out, is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(8);
/// Samples that were asked for longer than this before a tick are not that tick's.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(1);

/// What one tick found, besides the samples.
#[derive(Default)]
pub(crate) struct Changes {
    /// Facts were read again, and may differ.
    pub facts: bool,
    pub faults: Vec<FaultEvent>,
}

pub(crate) struct Collector {
    pub seen: Observations,
    /// `None` while a recording is replayed.
    pollers: Option<Pollers>,
}

impl Collector {
    /// Loads the recording, or does what [`Collector::start_live`] does.
    pub(crate) async fn start(options: &MachineOptions, paused: bool) -> anyhow::Result<Self> {
        match &options.replay {
            Some(path) => Ok(Self::replay(recording::load(path)?)),
            None => Self::start_live(&options.live, paused).await,
        }
    }

    pub(crate) fn replay(seen: Observations) -> Self {
        Self { seen, pollers: None }
    }

    /// Reads everything once. While `paused`, the vendor libraries are left alone.
    pub(crate) async fn start_live(options: &LiveOptions, paused: bool) -> anyhow::Result<Self> {
        let root = &options.sysroot;
        ensure!(
            root.is_dir(),
            "--sysroot {} is not a folder; name the one that holds sys/",
            root.display()
        );
        let hostname = gpuinv_terminal::program::hostname();
        let mut seen = Observations { hostname, ..Observations::default() };
        let mut pollers = Pollers::new(options, &mut seen);
        pollers.read_everything(&mut seen, paused).await;
        Ok(Self { seen, pollers: Some(pollers) })
    }

    /// Renews the samples, and whichever facts are due.
    pub(crate) async fn tick(&mut self, deadline: Instant, clock: RunClock) -> Changes {
        let Some(pollers) = &mut self.pollers else { return Changes::default() };
        let facts = pollers.tick(&mut self.seen, deadline).await;
        Changes { facts, faults: pollers.faults(clock) }
    }

    /// Whether a source is in trouble or still at work, so that there may be news before the next tick.
    pub(crate) fn needs_recheck(&self) -> bool {
        self.pollers.as_ref().is_some_and(|pollers| pollers.needs_recheck(&self.seen))
    }

    /// The faults that have come since the last call, for when there is no tick to bring them.
    pub(crate) fn faults(&mut self, clock: RunClock) -> Vec<FaultEvent> {
        self.pollers.as_mut().map(|pollers| pollers.faults(clock)).unwrap_or_default()
    }

    /// Closes every GPU device file, until the next tick. The future is false if a driver is stuck.
    pub(crate) fn release(&mut self) -> impl Future<Output = bool> + use<> {
        let released = self.pollers.as_mut().map(Pollers::release);
        async move {
            let Some(released) = released else { return true };
            released.await
        }
    }
}
