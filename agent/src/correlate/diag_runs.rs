//! Ties test results to the node's GPUs.

use std::ops::Range;

use gpuinv_model::{
    limits::{DIAG_DETAIL_BYTES, TEXT_BYTES},
    text::truncate,
};
use gpuinv_proto::v1::{DiagLevel, DiagResult, DiagRun, GpuFacts};

use crate::observations::test_result::{Test, TestResult};

/// One run for each GPU that has results. It keeps the UUID that the tests saw, so that the server
/// can tell if the slot has another card by now.
pub(crate) fn diag_runs(
    gpus: &[GpuFacts],
    results: &[TestResult],
    period_ms: Range<i64>,
) -> Vec<DiagRun> {
    let run = |gpu: &GpuFacts| {
        let own = results.iter().filter(|result| match &result.pci {
            Some(_) => result.pci == gpu.pci,
            None => result.uuid.is_some() && result.uuid == gpu.uuid,
        });
        let first = own.clone().next()?;
        let of_test = |test: Test| own.clone().find(|result| result.test == test).map(to_message);
        Some(DiagRun {
            slot: gpu.slot.clone(),
            uuid: first.uuid.as_ref().map(|uuid| truncate(uuid, TEXT_BYTES).to_owned()),
            level: DiagLevel::from(first.level).into(),
            seed: Some(first.seed),
            start_ms: period_ms.start,
            end_ms: period_ms.end,
            power_limit_mw: first.power_limit.map(|watts| (watts * 1000.0).round() as u32),
            results: Test::ALL.into_iter().filter_map(of_test).collect(),
            lease_id: None,
            burn_ms: first.burn_duration.map_or(0, |seconds| (seconds * 1000.0) as u64),
        })
    };
    gpus.iter().filter_map(run).collect()
}

fn to_message(result: &TestResult) -> DiagResult {
    DiagResult {
        test: result.test.name().to_owned(),
        outcome: result.outcome().into(),
        value: result.value.filter(|&value| gpuinv_model::diag::is_plausible(value)),
        detail: result.detail.as_ref().map(|text| truncate(text, DIAG_DETAIL_BYTES).to_owned()),
        temp_peak: result.conditions.temp_peak,
        power_mean: result.conditions.power_mean,
    }
}
