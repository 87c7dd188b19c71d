//! Faults for the tests of `diag` itself. Only the feature `planted-faults` builds this file.
//!
//! - `GPUINV_PLANT=FAULT` plants a fault in every device, and `FAULT@INDEX` in one.
//! - `GPUINV_POSE` makes the devices that are no GPUs pose as the node's GPUs, so that PoCL can
//!   compute while a stand-in for NVML gives the samples.

use std::{cell::Cell, env, process, thread, time::Duration};

use gpuinv_proto::v1::{GpuFacts, OpenclView};

const IN_KERNELS: [&str; 6] =
    ["flipped_bit", "flipped_read", "stuck_bit", "coupled_bits", "alias", "wrong_unit"];
const IN_LAUNCHES: [&str; 4] = ["lost_work", "crash", "hang", "slow"];

#[derive(Default)]
pub(super) struct Fault {
    name: String,
    launches: Cell<u64>,
}

impl Fault {
    pub(super) fn from_environment(device: usize) -> Result<Self, String> {
        let Ok(asked) = env::var("GPUINV_PLANT") else { return Ok(Self::default()) };
        let here = device.to_string();
        let (name, place) = asked.split_once('@').unwrap_or((&asked, &here));
        if !IN_KERNELS.contains(&name) && !IN_LAUNCHES.contains(&name) {
            return Err(format!("GPUINV_PLANT has the unknown fault '{name}'"));
        }
        let name = if place == here { name } else { "" };
        Ok(Self { name: name.to_owned(), ..Self::default() })
    }

    /// The OpenCL C that goes between `common.cl` and the kernels.
    pub(super) fn source(&self) -> String {
        if !IN_KERNELS.contains(&self.name.as_str()) {
            return String::new();
        }
        format!("#define PLANT_{}\n{}", self.name, include_str!("child/kernels/planted.cl"))
    }

    /// Returns how many of the work-groups really start.
    pub(super) fn before_launch(&self, groups: usize) -> usize {
        self.launches.set(self.launches.get() + 1);
        match self.name.as_str() {
            // Every other launch is whole, and so leaves output that was right once.
            "lost_work" if self.launches.get().is_multiple_of(2) => return groups - 1,
            "crash" => process::abort(),
            "hang" => thread::sleep(Duration::MAX),
            "slow" => thread::sleep(Duration::from_millis(30)),
            _ => {}
        }
        groups
    }
}

pub(super) fn pose_as_gpus(
    mut gpus: Vec<GpuFacts>,
    mut others: Vec<OpenclView>,
) -> (Vec<GpuFacts>, Vec<OpenclView>) {
    if env::var_os("GPUINV_POSE").is_some() {
        gpus.iter_mut().zip(others.drain(..)).for_each(|(gpu, view)| gpu.opencl = vec![view]);
    }
    (gpus, others)
}
