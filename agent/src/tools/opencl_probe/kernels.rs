//! The child's side: builds kernels on one device, and runs the built-in one.
//!
//! No OpenCL object is released here. opencl3 panics when a release fails, which happens on exactly
//! the broken devices that `check` looks for. The parent ends the process after each device
//! instead.
#![allow(unsafe_code)]

use std::{ffi::CString, ptr};

use opencl3::{
    command_queue::CommandQueue,
    context::Context,
    device::Device,
    error_codes::ClError,
    kernel::{self as cl, Kernel},
    memory::{Buffer, CL_MEM_READ_WRITE, ClMem},
    program::{CL_PROGRAM_BUILD_LOG, Program, build_program, get_program_build_data},
    types::CL_BLOCKING,
};
use serde::{Deserialize, Serialize};

use crate::{
    probe::Progress,
    sources::opencl::properties::{Answer, describe, text},
};

const SELF_TEST_SOURCE: &str = include_str!("self_test.cl");
const SELF_TEST_KERNEL: &str = "self_test";
/// The size of the local array in `self_test.cl`.
const MAX_GROUP_SIZE: u64 = 64;
/// Enough work-groups to reach every compute unit of a large GPU many times.
const WORK_ITEMS: u32 = 1 << 20;
const MAX_LOG_BYTES: usize = 1 << 20;

/// A user's OpenCL C.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KernelSource {
    pub text: String,
    pub options: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CheckResult {
    /// The step that failed, and how. `None` if the device passed.
    pub error: Option<String>,
    /// Whether the built-in kernel ran and every result was right.
    pub verified: bool,
    /// The log and `kernels` describe the last program built: the user's, if the check got that
    /// far.
    pub build_log: String,
    pub kernels: Vec<KernelAttributes>,
}

impl CheckResult {
    pub(crate) fn failure(error: String) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KernelAttributes {
    pub name: String,
    pub work_group_size: Option<u64>,
    pub work_group_multiple: Option<u64>,
    pub local_memory: Option<u64>,
    pub private_memory: Option<u64>,
}

pub(super) fn check(
    device: Device,
    source: Option<&KernelSource>,
    progress: &Progress,
) -> CheckResult {
    let mut outcome = CheckResult::default();
    let mut steps = || {
        let bench = DeviceContext::new(device)?;
        let program = bench.build(SELF_TEST_SOURCE, "", &mut outcome.build_log)?;
        let kernel = kernel(program, SELF_TEST_KERNEL)?;
        outcome.kernels = vec![bench.attributes(SELF_TEST_KERNEL, kernel)];
        progress.step();
        bench.run_self_test(kernel)?;
        outcome.verified = true;
        if let Some(source) = source {
            progress.step();
            outcome.kernels.clear();
            let program = bench.build(&source.text, &source.options, &mut outcome.build_log)?;
            outcome.kernels = bench.attributes_of_all(program)?;
        }
        Ok(())
    };
    let error = steps().err();
    CheckResult { error, ..outcome }
}

/// Builds the built-in kernel, and asks one of its work-group properties.
pub(super) fn query(device: Device, id: u32) -> Answer {
    let program = DeviceContext::new(device)?.build(SELF_TEST_SOURCE, "", &mut String::new())?;
    kernel(program, SELF_TEST_KERNEL)?.get_work_group_data(device.id(), id).map_err(describe)
}

/// A device with its context.
pub(crate) struct DeviceContext {
    device: Device,
    pub context: &'static Context,
}

impl DeviceContext {
    pub(crate) fn new(device: Device) -> Result<Self, String> {
        Ok(Self { device, context: leak("creating a context", Context::from_device(&device))? })
    }

    pub(crate) fn build(
        &self,
        source: &str,
        options: &str,
        log: &mut String,
    ) -> Result<&'static Program, String> {
        let id = self.device.id();
        let program =
            leak("loading the source", Program::create_from_source(self.context, source))?;
        let options =
            CString::new(options).map_err(|error| format!("the options have a {error}"))?;
        // opencl3's own method also asks for the kernels' names, which OpenCL 1.1 cannot tell.
        let built = build_program(program.get(), &[id], &options, None, ptr::null_mut());
        let bytes = get_program_build_data(program.get(), id, CL_PROGRAM_BUILD_LOG);
        *log = gpuinv_model::text::truncate(text(&bytes.unwrap_or_default()).trim(), MAX_LOG_BYTES)
            .to_owned();
        built.map_err(|error| failure("building", ClError(error)))?;
        Ok(program)
    }

    fn attributes_of_all(&self, program: &Program) -> Result<Vec<KernelAttributes>, String> {
        // PoCL does not write the list of names if there are no kernels.
        if matches!(program.get_num_kernels(), Ok(0)) {
            return Ok(Vec::new());
        }
        let names =
            program.get_kernel_names().map_err(|error| failure("listing kernels", error))?;
        let names = names.split(';').map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| Ok(self.attributes(name, kernel(program, name)?))).collect()
    }

    fn attributes(&self, name: &str, kernel: &Kernel) -> KernelAttributes {
        KernelAttributes {
            name: name.to_owned(),
            work_group_size: self.size(kernel, cl::CL_KERNEL_WORK_GROUP_SIZE),
            work_group_multiple: self
                .size(kernel, cl::CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE),
            local_memory: self.size(kernel, cl::CL_KERNEL_LOCAL_MEM_SIZE),
            private_memory: self.size(kernel, cl::CL_KERNEL_PRIVATE_MEM_SIZE),
        }
    }

    fn size(&self, kernel: &Kernel, id: u32) -> Option<u64> {
        let bytes = kernel.get_work_group_data(self.device.id(), id).ok()?;
        Some(u64::from_ne_bytes(bytes.try_into().ok()?))
    }

    fn run_self_test(&self, kernel: &Kernel) -> Result<(), String> {
        let allowed = self.size(kernel, cl::CL_KERNEL_WORK_GROUP_SIZE).unwrap_or(1);
        // A power of two divides the work evenly.
        let group = 1 << allowed.clamp(1, MAX_GROUP_SIZE).ilog2();
        // Use random input, so that results left in the device's memory by an earlier check cannot
        // pass.
        let input: Vec<_> = (0..WORK_ITEMS).map(|_| fastrand::u32(..)).collect();
        verify(&input, &self.run(kernel, &input, group)?, group)
    }

    fn run(&self, kernel: &Kernel, input: &[u32], group: usize) -> Result<Vec<u32>, String> {
        let queue = leak("creating a queue", CommandQueue::create_default(self.context, 0))?;
        let count = input.len();
        let mut output = vec![0; count];
        // SAFETY: both buffers and both slices hold `count` numbers, the copies block, and the kernel
        // takes two buffers and touches one number of each for each of `count` work-items.
        unsafe {
            let buffer = || Buffer::create(self.context, CL_MEM_READ_WRITE, count, ptr::null_mut());
            let from = leak("allocating memory", buffer())?;
            let to = leak("allocating memory", buffer())?;
            let copied = queue.enqueue_write_buffer(from, CL_BLOCKING, 0, input, &[]);
            leak("copying to the device", copied)?;
            leak("setting arguments", kernel.set_arg(0, &from.get()))?;
            leak("setting arguments", kernel.set_arg(1, &to.get()))?;
            let started =
                queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), &count, &group, &[]);
            leak("starting the kernel", started)?;
            leak("running the kernel", queue.finish())?;
            let copied = queue.enqueue_read_buffer(to, CL_BLOCKING, 0, &mut output, &[]);
            leak("copying from the device", copied)?;
        }
        Ok(output)
    }
}

pub(crate) fn kernel(program: &Program, name: &str) -> Result<&'static Kernel, String> {
    Ok(leak(&format!("creating the kernel {name}"), Kernel::create(program, name))?)
}

/// Leaks a step's result so that it is never released, or describes the step's failure.
pub(crate) fn leak<T>(step: &str, result: Result<T, ClError>) -> Result<&'static mut T, String> {
    result.map(|made| Box::leak(Box::new(made))).map_err(|error| failure(step, error))
}

pub(crate) fn failure(step: &str, error: ClError) -> String {
    format!("{step} gave {}", describe(error))
}

/// What `self_test.cl` computes.
fn expected(input: &[u32], group: usize) -> impl Iterator<Item = u32> {
    let reversed = input.chunks(group).flat_map(|numbers| numbers.iter().rev());
    reversed.map(|number| (number ^ number >> 15).wrapping_mul(2_654_435_761))
}

fn verify(input: &[u32], output: &[u32], group: usize) -> Result<(), String> {
    let pairs = expected(input, group).zip(output).enumerate();
    let mut wrong = pairs.filter(|(_, (expected, got))| expected != *got);
    let Some((at, (expected, got))) = wrong.next() else { return Ok(()) };
    Err(format!(
        "{} of {} results are wrong; number {at} is {got:#010x} and should be {expected:#010x}",
        1 + wrong.count(),
        input.len()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_fails_the_check() {
        let input = [0, 1, 0, 0];
        let mut output = [2_654_435_761, 0, 0, 0];
        assert_eq!(verify(&input, &output, 2), Ok(()));
        output[3] ^= 0x100;
        assert_eq!(
            verify(&input, &output, 2).unwrap_err(),
            "1 of 4 results are wrong; number 3 is 0x00000100 and should be 0x00000000"
        );
    }
}
