//! The child's side: runs the tests on one device.

mod arithmetic;
mod checksum;
mod compute;
mod copies;
mod device;
mod memory;
mod pattern;
mod tensor;
mod workload;

use std::{io, process};

use device::Device;
use fastrand::Rng;
use serde_json::json;

use super::{
    protocol::{Answer, DeviceAddress, Problem, Request, Task},
    result::Test,
};
use crate::probe::{self, Progress};

pub(crate) fn serve() -> io::Result<()> {
    let mut device = None;
    probe::serve(|request, progress| match request {
        Request::ProcessId => json!(process::id()),
        Request::Run(address, task) => json!(run(&mut device, address, &task, progress)),
    })
}

fn run(
    opened: &mut Option<Result<Device, Problem>>,
    address: DeviceAddress,
    task: &Task,
    progress: &Progress,
) -> Answer {
    let device = opened.get_or_insert_with(|| Device::open(address)).as_ref();
    let device = device.map_err(Problem::clone)?;
    progress.step();
    let run = &mut TestRun { device, task, progress, random: Rng::with_seed(task.seed) };
    match task.test {
        Test::Memory => memory::test(run),
        Test::Compute => compute::test(run),
        Test::MemoryBandwidth => copies::measure_bandwidth(run),
        Test::Fp32 => compute::measure(run, &arithmetic::FP32_LOAD),
        Test::Fp64 => compute::measure(run, &arithmetic::FP64_LOAD),
        Test::Tensor => compute::measure(run, &tensor::BF16),
        Test::HostToDevice => copies::measure_upload(run),
        Test::DeviceToHost => copies::measure_download(run),
    }
}

/// What every test works with.
struct TestRun<'a> {
    device: &'a Device,
    task: &'a Task,
    progress: &'a Progress<'a>,
    /// The source of all operands and patterns.
    random: Rng,
}

impl TestRun<'_> {
    /// Calls `step` for the task's duration, and returns the median of the rates that it gives.
    /// One slow step, such as the first after the card was idle, then has no effect.
    fn median_rate(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<f64, Problem>,
    ) -> Result<f64, Problem> {
        const MIN_STEPS: usize = 3;
        let start = std::time::Instant::now();
        let mut rates = Vec::new();
        while rates.len() < MIN_STEPS || start.elapsed() < self.task.duration {
            rates.push(step(self)?);
            self.progress.step();
        }
        rates.sort_by(f64::total_cmp);
        Ok(rates[rates.len() / 2])
    }
}
