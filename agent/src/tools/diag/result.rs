//! The results of `diag`.
//!
//! This file uses nothing else of `diag`. A list of [`TestResult`] is what `-o json` prints, so a
//! process that starts the command can read the results back.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    /// A few seconds, in at most 4 GiB
    Quick,
    /// Under a minute, in all free memory, while the card is hot
    Full,
    /// As full, near the power limit, for the time of --for
    Burn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Test {
    Memory,
    Compute,
    MemoryBandwidth,
    Fp32,
    Fp64,
    Tensor,
    HostToDevice,
    DeviceToHost,
}

impl Test {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Compute => "compute",
            Self::MemoryBandwidth => "memory_bandwidth",
            Self::Fp32 => "fp32",
            Self::Fp64 => "fp64",
            Self::Tensor => "tensor",
            Self::HostToDevice => "host_to_device",
            Self::DeviceToHost => "device_to_host",
        }
    }

    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Memory => "GiB",
            Self::Compute => "SMs",
            Self::Fp32 | Self::Fp64 | Self::Tensor => "TFLOP/s",
            Self::MemoryBandwidth | Self::HostToDevice | Self::DeviceToHost => "GB/s",
        }
    }

    /// The share by which a speed may be below that of like cards before it is slow.
    pub(crate) fn max_shortfall(self) -> f64 {
        match self {
            // These depend on the host too, and varied by 15% on one good card. A link that has
            // lost lanes or a generation loses half.
            Self::HostToDevice | Self::DeviceToHost => 0.25,
            _ => 0.10,
        }
    }

    /// Whether the value is a speed. Otherwise it says how much was covered.
    pub(crate) fn is_speed(self) -> bool {
        !matches!(self, Self::Memory | Self::Compute)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Skipped,
}

/// One test of one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TestResult {
    pub pci: Option<String>,
    pub uuid: Option<String>,
    /// The model's name.
    pub device: String,
    pub test: Test,
    pub result: Outcome,
    pub value: Option<f64>,
    pub unit: String,
    pub detail: Option<String>,
    /// The test passed, but the device was slower than its siblings, was throttled, or had to
    /// correct many errors.
    pub slow: bool,
    /// False if the test was skipped because it is not for this kind of device.
    pub supported: bool,
    /// Speeds can be compared only within one level.
    pub level: Level,
    pub seed: u64,
    /// In seconds.
    pub duration: f64,
    /// In watts.
    pub power_limit: Option<f64>,
    #[serde(flatten)]
    pub conditions: Conditions,
}

/// What the sensors showed during a test, in the units of the metrics with these names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conditions {
    pub temp_peak: Option<f64>,
    pub memory_temp_peak: Option<f64>,
    pub power_mean: Option<f64>,
    pub sm_clock_mean: Option<f64>,
    pub throttle: Option<Vec<String>>,
    /// This and the next two count only what was added during the test.
    pub ecc_corrected: Option<i64>,
    pub ecc_uncorrected: Option<i64>,
    pub pcie_replays: Option<i64>,
    pub xids: Vec<u32>,
}

/// What results add up to, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Passed,
    /// A test that the device supports was skipped.
    Unknown,
    Slow,
    Failed,
}

impl Verdict {
    pub(crate) fn from_results<'a>(results: impl IntoIterator<Item = &'a TestResult>) -> Self {
        let supported = results.into_iter().filter(|result| result.supported);
        let verdicts = supported.map(|result| match result.result {
            Outcome::Failed => Self::Failed,
            Outcome::Skipped => Self::Unknown,
            Outcome::Passed if result.slow => Self::Slow,
            Outcome::Passed => Self::Passed,
        });
        verdicts.max().unwrap_or(Self::Unknown)
    }

    pub(crate) fn exit_status(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Slow => 1,
            Self::Failed => 2,
            Self::Unknown => 3,
        }
    }
}

impl TestResult {
    /// Puts `text` before the other details, which matter less.
    pub(crate) fn explain(&mut self, text: &str) {
        self.detail = Some(match &self.detail {
            Some(detail) => format!("{text}; {detail}"),
            None => text.to_owned(),
        });
    }
}
