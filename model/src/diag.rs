//! The tests of `diag`, and what their results add up to.

use clap::ValueEnum;
use gpuinv_proto::v1::{DiagLevel, DiagOutcome, DiagResult, DiagRun, DiagSpeed};
use serde::{Deserialize, Serialize};

use crate::{limits::DIAG_DETAIL_BYTES, text::truncate};

/// A speed is slow once it has fallen short in this many runs in a row.
pub const SLOW_RUNS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// A few seconds, in at most 4 GiB
    Quick,
    /// Under a minute, in all free memory, while the card is hot
    Full,
    /// As full, near the power limit, for ten minutes
    Burn,
}

impl From<Level> for DiagLevel {
    fn from(level: Level) -> Self {
        match level {
            Level::Quick => Self::Quick,
            Level::Full => Self::Full,
            Level::Burn => Self::Burn,
        }
    }
}

/// The numbers are stored, and must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    Memory = 1,
    Compute = 2,
    MemoryBandwidth = 3,
    Fp32 = 4,
    Fp64 = 5,
    Tensor = 6,
    HostToDevice = 7,
    DeviceToHost = 8,
}

impl Test {
    pub const ALL: [Self; 8] = [
        Self::Memory,
        Self::Compute,
        Self::MemoryBandwidth,
        Self::Fp32,
        Self::Fp64,
        Self::Tensor,
        Self::HostToDevice,
        Self::DeviceToHost,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|test| test.name() == name)
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&test| test as u32 == number)
    }

    pub fn name(self) -> &'static str {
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

    pub fn unit(self) -> &'static str {
        match self {
            Self::Memory => "GiB",
            Self::Compute => "SMs",
            Self::Fp32 | Self::Fp64 | Self::Tensor => "TFLOP/s",
            Self::MemoryBandwidth | Self::HostToDevice | Self::DeviceToHost => "GB/s",
        }
    }

    /// The share by which a speed may be below that of like cards before it is slow.
    pub fn max_shortfall(self) -> f64 {
        // Copies varied by 15% on one good card. A link that has lost lanes or a generation loses half.
        if self.depends_on_host() { 0.25 } else { 0.10 }
    }

    /// The share by which `speed` is below `usual`, if that is too much.
    pub fn shortfall(self, speed: f64, usual: f64) -> Option<f64> {
        Some(1.0 - speed / usual).filter(|&share| share > self.max_shortfall())
    }

    pub fn depends_on_host(self) -> bool {
        matches!(self, Self::HostToDevice | Self::DeviceToHost)
    }

    /// Whether the value is a speed. Otherwise it says how much was covered.
    pub fn is_speed(self) -> bool {
        !matches!(self, Self::Memory | Self::Compute)
    }
}

/// The worst of the supported tests. With none, nothing was proved.
pub fn worst(outcomes: impl IntoIterator<Item = DiagOutcome>) -> DiagOutcome {
    let supported = outcomes.into_iter().filter(|&outcome| outcome > DiagOutcome::Unsupported);
    supported.max().unwrap_or(DiagOutcome::Skipped)
}

pub fn exit_status(outcome: DiagOutcome) -> u8 {
    match outcome {
        DiagOutcome::Passed => 0,
        DiagOutcome::Slow => 1,
        DiagOutcome::Failed => 2,
        DiagOutcome::Skipped | DiagOutcome::Unsupported | DiagOutcome::Unspecified => 3,
    }
}

/// Whether a test can have measured this.
pub fn is_plausible(value: f64) -> bool {
    (0.0..1e9).contains(&value)
}

pub fn find_result(run: &DiagRun, test: Test) -> Option<&DiagResult> {
    run.results.iter().find(|result| result.test == test.name())
}

/// One outcome for each test. Every device must run `memory` and `compute`.
fn outcomes(run: &DiagRun) -> [DiagOutcome; Test::ALL.len()] {
    Test::ALL.map(|test| match find_result(run, test).map(DiagResult::outcome) {
        None | Some(DiagOutcome::Unspecified) => DiagOutcome::Skipped,
        Some(DiagOutcome::Unsupported) if !test.is_speed() => DiagOutcome::Skipped,
        Some(outcome) => outcome,
    })
}

pub fn verdict(run: &DiagRun) -> DiagOutcome {
    worst(outcomes(run))
}

/// Whether no test was skipped.
pub fn is_complete(run: &DiagRun) -> bool {
    !outcomes(run).contains(&DiagOutcome::Skipped)
}

/// What the first test says that gave a run its verdict. `None` for a pass.
pub fn reason(run: &DiagRun) -> Option<String> {
    let verdict = Some(verdict(run)).filter(|&verdict| verdict != DiagOutcome::Passed)?;
    let first = run.results.iter().find(|result| result.outcome() == verdict)?;
    Some(match &first.detail {
        Some(detail) if run.results.iter().all(|it| it.detail == first.detail) => detail.clone(),
        Some(detail) => format!("{}: {detail}", first.test),
        None => first.test.clone(),
    })
}

/// The results of a run in which no test was started.
pub fn all_skipped(reason: &str) -> Vec<DiagResult> {
    let skipped = |test: Test| DiagResult {
        test: test.name().to_owned(),
        outcome: DiagOutcome::Skipped.into(),
        detail: Some(truncate(reason, DIAG_DETAIL_BYTES).to_owned()),
        ..DiagResult::default()
    };
    Test::ALL.map(skipped).into()
}

/// The speeds that one is judged by, each with words for whose it is.
pub fn references(speed: &DiagSpeed) -> impl Iterator<Item = (f64, &'static str)> {
    [(speed.siblings, "its siblings"), (speed.peers, "its peers"), (speed.own_best, "its own best")]
        .into_iter()
        .filter_map(|(usual, whose)| Some((usual?, whose)))
}

/// The share by which the latest speed is too low, and against whom.
pub fn shortfall(speed: &DiagSpeed) -> Option<(f64, &'static str)> {
    let test = Test::from_name(&speed.test)?;
    references(speed).find_map(|(usual, whose)| Some((test.shortfall(speed.value, usual)?, whose)))
}

#[cfg(test)]
mod tests {
    use DiagOutcome::*;

    use super::*;

    fn run_with(test: Test, outcome: DiagOutcome) -> DiagRun {
        let mut run = DiagRun { results: all_skipped(""), ..DiagRun::default() };
        for result in &mut run.results {
            result.set_outcome(if result.test == test.name() { outcome } else { Passed });
        }
        run
    }

    #[test]
    fn only_a_run_in_which_every_supported_test_passed_is_a_pass() {
        assert_eq!(verdict(&run_with(Test::Tensor, Unsupported)), Passed);
        assert_eq!(verdict(&run_with(Test::Memory, Unsupported)), Skipped);
        assert_eq!(verdict(&run_with(Test::Fp32, Unspecified)), Skipped);
        assert_eq!(verdict(&DiagRun::default()), Skipped);
        let mut run = run_with(Test::Memory, Slow);
        run.results.pop();
        assert_eq!((verdict(&run), is_complete(&run)), (Slow, false));
    }
}
