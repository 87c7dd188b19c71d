//! NVIDIA's account, from one child process that stays. This file is the agent's side of it.

mod child;
mod facts;
pub(crate) mod library;
mod raw;
mod samples;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub(crate) use child::serve;
use gpuinv_model::PciAddress;
use serde::{Deserialize, Serialize};

use crate::{
    observations::{Nvml, NvmlSample, Outcome, Status},
    probe::Probe,
};

pub(crate) const ROLE: &str = "nvml";
/// Facts and energy cost milliseconds to read, where a tick's samples cost less than one.
const SLOW_READ_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(5);
const RETRY_WHILE_ABSENT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Request {
    /// Read facts and energy too.
    slow_reads: bool,
    /// Open these GPUs only, because the others sleep. It holds for the life of the child.
    only: Option<Vec<PciAddress>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    /// `None` when they were not read again.
    pub facts: Option<Outcome<Nvml>>,
    pub samples: BTreeMap<u32, NvmlSample>,
    /// The bus id and code of each Xid since the last answer.
    pub xids: Vec<(String, u32)>,
}

pub(crate) struct NvmlSource {
    probe: Probe,
    /// When to read facts again, or to start a new child after a failure.
    next_slow_read: Instant,
}

impl NvmlSource {
    pub(crate) fn new(time_limit: Duration) -> Self {
        Self { probe: Probe::new(ROLE, time_limit), next_slow_read: Instant::now() }
    }

    /// Makes the next read start afresh. NVML lists GPUs only as it starts.
    pub(crate) fn close(&mut self) {
        self.probe.close();
        self.next_slow_read = Instant::now();
    }

    /// Closes every device file. False if the child is stuck in the driver.
    pub(crate) async fn release(&mut self) -> bool {
        self.close();
        self.probe.has_ended().await
    }

    pub(crate) async fn read(&mut self, only: Option<Vec<PciAddress>>) -> Answer {
        let start = Instant::now();
        let slow_reads = start >= self.next_slow_read;
        let without_answer = |facts| Answer { facts: Some(facts), ..Answer::default() };
        let mut answer = if !slow_reads && !self.probe.is_running() {
            return Answer::default();
        } else if only.as_ref().is_some_and(Vec::is_empty) {
            let reason = "not loaded, because that would wake the sleeping NVIDIA GPUs";
            without_answer(Outcome::without_answer(Status::Absent, reason))
        } else {
            let answer = self.probe.ask(&Request { slow_reads, only }).await;
            answer.unwrap_or_else(|error| without_answer(error.outcome("NVML")))
        };
        answer.facts = answer.facts.map(|facts| facts.timed_from(start));
        match answer.facts.as_ref().map(|facts| facts.status) {
            Some(Status::Ok) if slow_reads => self.next_slow_read = start + SLOW_READ_INTERVAL,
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
