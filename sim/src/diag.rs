//! What the tests of `diag` find on a simulated machine.

use gpuinv_model::diag::{Test, all_skipped};
use gpuinv_proto::v1::{DiagLevel, DiagOutcome, DiagResult, DiagRun};

use crate::{
    Trouble,
    card::Card,
    machine::Machine,
    shapes::{Model, Wiring},
};

/// One run for each card, all ending at `end_ms`.
pub(crate) fn runs(machine: &Machine, level: DiagLevel, end_ms: i64) -> Vec<DiagRun> {
    let model = &machine.shape.model;
    let runs = machine.cards().map(|(_, seat, card)| {
        let mut rng = fastrand::Rng::with_seed(card.identity as u64 ^ end_ms as u64);
        let results = match machine.shape.wiring {
            Wiring::Mig => {
                all_skipped("it is partitioned, and OpenCL would reach only a part of it")
            }
            _ => Test::ALL.map(|test| result(model, card, test, &mut rng)).into(),
        };
        DiagRun {
            slot: seat.address.to_string(),
            uuid: None,
            level: level.into(),
            seed: Some(rng.u32(..).into()),
            // The tests of a simulated card take no time.
            start_ms: end_ms,
            end_ms,
            power_limit_mw: u32::try_from(card.power_limit_w(model) * 1000).ok(),
            results,
            burn_ms: if level == DiagLevel::Burn { 600_000 } else { 0 },
            ..DiagRun::default()
        }
    });
    runs.collect()
}

fn result(model: &Model, card: &Card, test: Test, rng: &mut fastrand::Rng) -> DiagResult {
    let mut result = DiagResult { test: test.name().to_owned(), ..DiagResult::default() };
    if test == Test::Compute && card.has(Trouble::WrongResults) {
        result.set_outcome(DiagOutcome::Failed);
        result.detail = Some("FP64: 24 of 811008 results are wrong, from SM 5".to_owned());
    } else if let Some(nominal) = nominal(model, test) {
        // Good cards differ by a few percent, from each other and from run to run.
        let mut share = 0.96 + 0.02 * f64::from(card.identity as u8) / 255.0 + 0.02 * rng.f64();
        if test == Test::MemoryBandwidth && card.has(Trouble::SlowMemory) {
            share *= 0.8;
        }
        let value = if test.is_speed() { nominal * share } else { nominal };
        result.set_outcome(DiagOutcome::Passed);
        result.value = Some((value * 10.0).round() / 10.0);
    } else {
        result.set_outcome(DiagOutcome::Unsupported);
    }
    result
}

fn nominal(model: &Model, test: Test) -> Option<f64> {
    let cores = model.nvidia.map_or(19_456, |(.., cores)| cores);
    let fp32 = 2e-6 * f64::from(cores) * model.clocks_mhz.0 as f64;
    match test {
        Test::Memory => Some(3.0),
        Test::Compute => Some(f64::from(cores / 128)),
        Test::MemoryBandwidth => Some(4.3 * model.power_limit_w as f64),
        Test::Fp32 => Some(fp32),
        Test::Fp64 => Some(fp32 / 2.0),
        Test::Tensor => model.nvidia.map(|_| 9.0 * fp32),
        Test::HostToDevice | Test::DeviceToHost => Some(1.7 * (1 << model.pcie_gen) as f64),
    }
}
