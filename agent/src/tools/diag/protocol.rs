//! What a session and its child say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::result::Test;

pub(crate) const ROLE: &str = "diag";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered by a `u32`, before any driver is loaded.
    ProcessId,
    /// Answered by an [`Answer`]. A child keeps the device of its first request.
    Run(DeviceAddress, Task),
}

/// Positions in the lists of one OpenCL driver.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct DeviceAddress {
    pub platform: usize,
    pub device: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub test: Test,
    pub seed: u64,
    /// The test repeats for this long. It always does its least work, even if that takes longer.
    pub duration: Duration,
    /// The most memory that the test may take.
    pub memory_bytes: u64,
    /// The share of the time, from 0 to 1, in which `memory` and `compute` run a heavy load.
    pub load_share: f64,
    /// The CPUs that are nearest to the device. Empty if unknown.
    pub near_cpus: Vec<u32>,
}

pub(super) type Answer = Result<Measurement, Problem>;

#[derive(Serialize, Deserialize)]
pub(super) struct Measurement {
    /// In the test's unit.
    pub value: Option<f64>,
    pub detail: Option<String>,
}

impl Measurement {
    pub(super) fn rate(value: f64) -> Self {
        Self { value: Some(value), detail: None }
    }
}

/// Why a test did not pass.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Problem {
    /// The device gave a wrong answer. It can still run the other tests.
    WrongResult(String),
    /// The driver reported an error, crashed or hung. No other test can follow.
    DeviceError(String),
    /// The test could not be done, which says nothing about the hardware.
    NotRun(String),
    /// The test is not for this kind of device.
    Unsupported(String),
}
