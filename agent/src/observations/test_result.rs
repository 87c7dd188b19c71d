//! The results of `diag`.
//!
//! A list of [`TestResult`] is what `-o json` prints, and what a running agent is handed.

pub(crate) use gpuinv_model::diag::{Level, Test};
use gpuinv_proto::v1::DiagOutcome;
use serde::{Deserialize, Serialize};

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
    /// How many seconds a burn was to last.
    pub burn_duration: Option<f64>,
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

/// What results add up to.
pub(crate) fn verdict<'a>(results: impl IntoIterator<Item = &'a TestResult>) -> DiagOutcome {
    gpuinv_model::diag::worst(results.into_iter().map(TestResult::outcome))
}

impl TestResult {
    pub(crate) fn outcome(&self) -> DiagOutcome {
        match self.result {
            _ if !self.supported => DiagOutcome::Unsupported,
            Outcome::Failed => DiagOutcome::Failed,
            Outcome::Skipped => DiagOutcome::Skipped,
            Outcome::Passed if self.slow => DiagOutcome::Slow,
            Outcome::Passed => DiagOutcome::Passed,
        }
    }

    /// Puts `text` before the other details, which matter less.
    pub(crate) fn explain(&mut self, text: &str) {
        self.detail = Some(match &self.detail {
            Some(detail) => format!("{text}; {detail}"),
            None => text.to_owned(),
        });
    }
}
