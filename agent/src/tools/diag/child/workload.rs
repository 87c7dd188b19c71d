//! Runs a kernel on every compute unit, and compares each lane's checksum with the host's.
#![allow(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use fastrand::Rng;
use opencl3::kernel::Kernel;

use super::{
    TestRun,
    checksum::fold,
    device::{Argument, Buffer, Device, Source},
};
use crate::tools::diag::protocol::Problem;

/// Several times what a unit holds at once, so that every unit gets work, and about as much.
const GROUPS_PER_GPU_UNIT: usize = 24;
const GROUPS_PER_CPU: usize = 8;
/// The tag and the unit, which come before a work-group's checksums.
const HEADER_WORDS: usize = 2;
const MAX_REPEATS: u32 = 4096;
const MAX_UNITS_NAMED: usize = 8;

/// A kernel that is made with `WORKLOAD` in `common.cl`, and the host's version of it.
pub(super) struct Workload {
    /// As a user reads it.
    pub name: &'static str,
    pub source: &'static Source,
    pub kernel: &'static str,
    /// Says why a device cannot run it.
    pub unsupported: fn(&Device) -> Option<&'static str>,
    /// Makes operands for this many lanes.
    pub generate: fn(&mut Rng, usize) -> Operands,
    /// The floating-point operations of one lane in one repeat, where the speed is of interest.
    pub operations: usize,
}

pub(super) struct Operands {
    pub input: Vec<u32>,
    /// Each lane's result, as the host works it out.
    pub answers: Vec<u32>,
}

/// A workload with its operands on the device.
pub(super) struct LoadedWorkload<'a> {
    device: &'a Device,
    workload: &'static Workload,
    kernel: &'static Kernel,
    input: Buffer,
    output: Buffer,
    answers: Vec<u32>,
    results: Vec<u32>,
    groups: usize,
    repeats: u32,
    /// Differs at each launch, so that an earlier launch's output cannot pass.
    tag: u32,
}

impl<'a> LoadedWorkload<'a> {
    pub(super) fn new(run: &mut TestRun<'a>, workload: &'static Workload) -> Result<Self, Problem> {
        let device = run.device;
        if let Some(reason) = (workload.unsupported)(device) {
            return Err(Problem::Unsupported(reason.to_owned()));
        }
        let kernel = device.kernel(workload.source, workload.kernel)?;
        run.progress.step();
        let Operands { input: words, answers } =
            (workload.generate)(&mut run.random, device.group_size);
        let input = device.allocate(size_of_val(&words[..]))?;
        device.write(&input, &words)?;
        let groups =
            device.units * if device.is_cpu { GROUPS_PER_CPU } else { GROUPS_PER_GPU_UNIT };
        let results = vec![0; groups * (HEADER_WORDS + device.group_size)];
        let output = device.allocate(size_of_val(&results[..]))?;
        // Not from the seed, or a second run with that seed could pass on what the first left.
        let tag = fastrand::u32(..);
        Ok(Self {
            device,
            workload,
            kernel,
            input,
            output,
            answers,
            results,
            groups,
            repeats: 1,
            tag,
        })
    }

    /// Repeats the work within a launch until that takes about `wanted`.
    pub(super) fn lengthen_to(&mut self, wanted: Duration) -> Result<(), Problem> {
        // The first launch may include compiling, and the second the time to start.
        self.launch()?;
        for _ in 0..2 {
            let factor = wanted.div_duration_f64(self.launch()?);
            self.repeats = ((f64::from(self.repeats) * factor) as u32).clamp(1, MAX_REPEATS);
        }
        Ok(())
    }

    /// Runs the kernel and checks its output. Returns how long it ran.
    pub(super) fn launch(&mut self) -> Result<Duration, Problem> {
        self.tag = self.tag.wrapping_add(1);
        let arguments = [
            Argument::Buffer(&self.input),
            Argument::Buffer(&self.output),
            Argument::U32(self.tag),
            Argument::U32(self.repeats),
        ];
        let start = Instant::now();
        // SAFETY: every workload has these arguments. Its input is what `generate` made for it, and
        // the output has room for each work-group.
        unsafe { self.device.launch(self.kernel, self.groups, &arguments)? };
        self.device.finish()?;
        let elapsed = start.elapsed();
        self.device.read(&self.output, &mut self.results)?;

        let checksum = |&answer| (0..self.repeats).fold(self.tag, |sum, _| fold(sum, answer));
        let expected: Vec<_> = self.answers.iter().map(checksum).collect();
        let unit = if self.device.ptx.is_some() { "SM" } else { "work-group" };
        verify(&self.results, self.tag, &expected, unit)
            .map_err(|error| Problem::WrongResult(format!("{}: {error}", self.workload.name)))?;
        Ok(elapsed)
    }

    /// The floating-point operations of one launch.
    pub(super) fn operations(&self) -> f64 {
        let lanes = self.groups * self.device.group_size;
        lanes as f64 * self.workload.operations as f64 * f64::from(self.repeats)
    }

    /// The units that took part in the last launch.
    pub(super) fn units(&self) -> BTreeSet<u32> {
        self.results.chunks(HEADER_WORDS + self.device.group_size).map(|group| group[1]).collect()
    }
}

fn verify(results: &[u32], tag: u32, expected: &[u32], unit_name: &str) -> Result<(), String> {
    let groups = results.chunks(HEADER_WORDS + expected.len());
    let total = groups.len();
    let mut missing = 0;
    let mut wrong_by_unit = BTreeMap::new();
    for group in groups {
        let (header, checksums) = group.split_at(HEADER_WORDS);
        if header[0] != tag {
            missing += 1;
        } else if checksums != expected {
            let wrong = checksums.iter().zip(expected).filter(|(found, right)| found != right);
            *wrong_by_unit.entry(header[1]).or_insert(0) += wrong.count();
        }
    }
    if missing > 0 {
        return Err(format!("work never ran: {missing} of {total} work-groups wrote nothing"));
    }
    if wrong_by_unit.is_empty() {
        return Ok(());
    }
    let named = wrong_by_unit.keys().take(MAX_UNITS_NAMED);
    let mut units = named.map(|unit| format!("{unit_name} {unit}")).collect::<Vec<_>>().join(", ");
    if wrong_by_unit.len() > MAX_UNITS_NAMED {
        units += &format!(" and {} more", wrong_by_unit.len() - MAX_UNITS_NAMED);
    }
    let wrong: usize = wrong_by_unit.values().sum();
    Err(format!("{wrong} of {} results are wrong, from {units}", total * expected.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_results_name_their_units_and_old_output_does_not_pass() {
        let verify = |groups: [[u32; 4]; 3]| verify(groups.as_flattened(), 9, &[1, 2], "SM");
        assert_eq!(verify([[9, 40, 1, 2], [9, 41, 1, 2], [9, 40, 1, 2]]), Ok(()));
        assert_eq!(
            verify([[9, 40, 1, 3], [9, 41, 1, 2], [9, 40, 0, 0]]).unwrap_err(),
            "3 of 6 results are wrong, from SM 40"
        );
        assert_eq!(
            verify([[9, 40, 1, 2], [8, 41, 1, 2], [9, 40, 1, 2]]).unwrap_err(),
            "work never ran: 1 of 3 work-groups wrote nothing"
        );
    }
}
