//! The `compute` test, the speeds of arithmetic, and the load that keeps a card hot.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use gpuinv_model::text::counted;

use super::{
    TestRun, arithmetic,
    device::Fp16,
    tensor,
    workload::{LoadedWorkload, Workload},
};
use crate::tools::diag::protocol::{Answer, Measurement, Problem};

const TERA: f64 = 1e12;
/// Long beside the time to check a launch, and short beside a display driver's watchdog.
const LAUNCH_DURATION: Duration = Duration::from_millis(60);
/// A short launch can end before every SM has taken part, so it is run again.
const MAX_LAUNCHES_TO_COVER: usize = 20;

const CHECKED: [&Workload; 9] = [
    &arithmetic::INTEGER,
    &arithmetic::LOCAL_MEMORY,
    &arithmetic::FP32,
    &arithmetic::FP64,
    &arithmetic::FP16,
    &tensor::BF16,
    &tensor::FP16,
    &tensor::TF32,
    &tensor::INT8,
];

/// Runs each workload that the device supports, in rounds with new operands.
pub(super) fn test(run: &mut TestRun) -> Answer {
    let device = run.device;
    let workloads = CHECKED.into_iter().filter(|it| (it.unsupported)(device).is_none());
    let workloads: Vec<_> = workloads.collect();
    let mut load = BackgroundLoad::start(run)?;
    let start = Instant::now();
    let mut rounds = 0;
    while rounds == 0 || start.elapsed() < run.task.duration {
        for workload in &workloads {
            run_on_every_unit(run, workload)?;
            load.catch_up(run)?;
        }
        rounds += 1;
    }
    let names: Vec<_> = workloads.iter().map(|workload| workload.name).collect();
    let mut detail = format!("{} of {}", counted(rounds, "round"), names.join(", "));
    if device.fp16 == Fp16::ConversionOnly {
        detail += " (conversions only)";
    }
    if device.ptx.is_none() {
        detail += "; the driver does not tell which units ran";
    }
    Ok(Measurement { value: device.ptx.map(|_| device.units as f64), detail: Some(detail) })
}

fn run_on_every_unit(run: &mut TestRun, workload: &'static Workload) -> Result<(), Problem> {
    let mut loaded = LoadedWorkload::new(run, workload)?;
    let mut reached = BTreeSet::new();
    for _ in 0..MAX_LAUNCHES_TO_COVER {
        loaded.launch()?;
        reached.extend(loaded.units());
        if run.device.ptx.is_none() || reached.len() >= run.device.units {
            return Ok(());
        }
    }
    let (name, units) = (workload.name, run.device.units);
    Err(Problem::NotRun(format!("{name} reached only {} of {units} SMs", reached.len())))
}

pub(super) fn measure(run: &mut TestRun, workload: &'static Workload) -> Answer {
    let mut loaded = LoadedWorkload::new(run, workload)?;
    loaded.lengthen_to(LAUNCH_DURATION)?;
    let rate = run.median_rate(|_| Ok(loaded.operations() / loaded.launch()?.as_secs_f64()))?;
    Ok(Measurement::rate(rate / TERA))
}

/// Runs the workload that draws the most power between a test's own steps, for the share of the
/// time that the task asks for. Its results are checked too.
pub(super) struct BackgroundLoad<'a> {
    workload: Option<LoadedWorkload<'a>>,
    start: Instant,
    loaded_for: Duration,
}

impl<'a> BackgroundLoad<'a> {
    pub(super) fn start(run: &mut TestRun<'a>) -> Result<Self, Problem> {
        let mut workload = None;
        if run.task.load_share > 0.0 {
            let has_tensor_cores = (tensor::BF16.unsupported)(run.device).is_none();
            let heaviest = if has_tensor_cores { &tensor::BF16 } else { &arithmetic::FP32_LOAD };
            workload.insert(LoadedWorkload::new(run, heaviest)?).lengthen_to(LAUNCH_DURATION)?;
        }
        Ok(Self { workload, start: Instant::now(), loaded_for: Duration::ZERO })
    }

    /// Runs until the load has had its share. After the task's duration it lets the test finish.
    pub(super) fn catch_up(&mut self, run: &TestRun) -> Result<(), Problem> {
        loop {
            run.progress.step();
            let elapsed = self.start.elapsed();
            let is_behind = self.loaded_for < elapsed.mul_f64(run.task.load_share);
            match &mut self.workload {
                Some(workload) if is_behind && elapsed < run.task.duration => workload.launch()?,
                _ => return Ok(()),
            };
            self.loaded_for += self.start.elapsed() - elapsed;
        }
    }
}
