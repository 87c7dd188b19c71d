//! The summary of a trace, for people and for programs.

use std::path::Path;

use gpuinv_model::{Value, text::counted};
use gpuinv_program::note;
use gpuinv_proto::v1::GpuFacts;

use crate::tools::trace::{log::Log, summary::Series};

/// The traced command's duration and exit status.
pub(super) struct Run {
    pub seconds: f64,
    pub exit_status: u8,
}

pub(super) fn print_summary(gpu: &GpuFacts, run: &Run, log: &Log, csv: &Path) {
    let summary = &log.summary;
    let series = |series: &Series, unit| match series.mean().zip(series.peak) {
        Some((mean, peak)) => format!("mean {mean:.1} {unit}, peak {peak:.1} {unit}"),
        None => "unknown".to_owned(),
    };
    let energy = summary.energy().map(|(joules, from)| format!("{joules:.2} J, from the {from}"));
    let missed = (log.missed > 0).then(|| format!(", {} missed", log.missed));
    let samples = counted(summary.samples as usize, "sample") + &missed.unwrap_or_default();
    note(&format!("GPU          {} {}", gpu.slot, gpu.model.as_deref().unwrap_or_default()));
    note(&format!("Time         {:.3} s, {samples}, in {}", run.seconds, csv.display()));
    note(&format!("Energy       {}", energy.as_deref().unwrap_or("unknown")));
    note(&format!("Power        {}", series(&summary.power, "W")));
    note(&format!("Temperature  {}", series(&summary.temperature, "°C")));
}

pub(super) fn document(gpu: &GpuFacts, run: &Run, log: &Log) -> Value {
    let summary = &log.summary;
    let (energy, energy_source) = summary.energy().unzip();
    Value::record([
        ("pci", (&gpu.pci).into()),
        ("uuid", (&gpu.uuid).into()),
        ("model", (&gpu.model).into()),
        ("exit_status", u32::from(run.exit_status).into()),
        ("duration", run.seconds.into()),
        ("samples", summary.samples.into()),
        ("missed", log.missed.into()),
        ("energy", energy.into()),
        ("energy_source", energy_source.into()),
        ("power_mean", summary.power.mean().into()),
        ("power_peak", summary.power.peak.into()),
        ("temp_mean", summary.temperature.mean().into()),
        ("temp_peak", summary.temperature.peak.into()),
    ])
}
