//! The NVML source: the agent's side of one long-lived probe.

mod child;
mod facts;
mod gpm;
pub(crate) mod library;
mod links;
mod mig;
mod processes;
mod raw;
mod samples;

use std::{collections::BTreeMap, time::Duration};

pub(crate) use child::serve;
use gpuinv_model::PciAddress;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    observations::{Nvml, NvmlSample, Outcome, Status},
    probe::Probe,
};

pub(crate) const ROLE: &str = "nvml";
/// How often facts, energy and error counters are read: after this time or this many ticks,
/// whichever is sooner. They take milliseconds, while the other samples take less than one.
const SLOW_READ_INTERVAL: Duration = Duration::from_secs(60);
const SLOW_READ_TICKS: u32 = 60;
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(5);
const RETRY_WHILE_ABSENT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Request {
    /// Read facts, energy and error counters too.
    slow_reads: bool,
    /// Read the facts, even if this is no slow read.
    facts: bool,
    /// Open only these GPUs, because the others are asleep. Only the child's first request sets
    /// this.
    only: Option<Vec<PciAddress>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    /// `None` if the facts were not read again.
    pub facts: Option<Outcome<Nvml>>,
    pub samples: BTreeMap<u32, NvmlSample>,
    /// The bus id and code of each Xid since the last answer.
    pub xids: Vec<(String, u32)>,
}

pub(crate) struct NvmlSource {
    probe: Probe,
    /// When to read facts again, or to start a new child after a failure.
    next_slow_read: Instant,
    ticks_since_slow_read: u32,
    wants_facts: bool,
}

impl NvmlSource {
    pub(crate) fn new(time_limit: Duration) -> Self {
        Self {
            probe: Probe::new(ROLE, time_limit),
            next_slow_read: Instant::now(),
            ticks_since_slow_read: 0,
            wants_facts: false,
        }
    }

    /// Ends the child, so that the next read starts a new one. NVML lists GPUs only at its start.
    pub(crate) fn close(&mut self) {
        self.probe.close();
        self.next_slow_read = Instant::now();
    }

    /// Makes the next answer have the facts.
    pub(crate) fn request_facts(&mut self) {
        self.wants_facts = true;
    }

    /// Closes every device file. Returns false if the child is stuck in the driver.
    pub(crate) async fn release(&mut self) -> bool {
        self.close();
        self.probe.has_ended().await
    }

    pub(crate) async fn read(&mut self, only: Option<Vec<PciAddress>>) -> Answer {
        let start = Instant::now();
        self.ticks_since_slow_read = self.ticks_since_slow_read.saturating_add(1);
        let slow_reads = start >= self.next_slow_read
            || self.probe.is_running() && self.ticks_since_slow_read >= SLOW_READ_TICKS;
        let facts = std::mem::take(&mut self.wants_facts);
        let without_answer = |facts| Answer { facts: Some(facts), ..Answer::default() };
        let mut answer = if !slow_reads && !self.probe.is_running() {
            return Answer::default();
        } else if only.as_ref().is_some_and(Vec::is_empty) {
            let reason = "not loaded, because that would wake the sleeping NVIDIA GPUs";
            without_answer(Outcome::without_answer(Status::Absent, reason))
        } else {
            let answer = self.probe.ask(&Request { slow_reads, facts, only }).await;
            answer.unwrap_or_else(|error| without_answer(error.outcome("NVML")))
        };
        answer.facts = answer.facts.map(|facts| facts.timed_from(start.into_std()));
        match answer.facts.as_ref().map(|facts| facts.status) {
            Some(Status::Ok) if slow_reads => {
                self.next_slow_read = start + SLOW_READ_INTERVAL;
                self.ticks_since_slow_read = 0;
            }
            Some(Status::Ok) | None => {}
            Some(status) => {
                self.probe.close();
                let wait =
                    if status.is_failure() { RETRY_AFTER_FAILURE } else { RETRY_WHILE_ABSENT };
                self.next_slow_read = Instant::now() + wait;
            }
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// With every GPU asleep, NVML is absent and no probe starts.
    async fn tries_nvml(source: &mut NvmlSource) -> bool {
        source.read(Some(Vec::new())).await.facts.is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn absent_nvml_is_tried_again_after_a_delay_or_a_close() {
        let mut source = NvmlSource::new(Duration::from_secs(10));
        assert!(tries_nvml(&mut source).await);

        advance(RETRY_WHILE_ABSENT - Duration::from_secs(1)).await;
        assert!(!tries_nvml(&mut source).await);
        advance(Duration::from_secs(1)).await;
        assert!(tries_nvml(&mut source).await);

        source.close();
        assert!(tries_nvml(&mut source).await);
    }
}
