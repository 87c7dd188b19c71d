//! The commands that a user runs on a node: the real program, on a fake machine.
#![allow(clippy::unwrap_used)]

mod check;
mod diag;
mod features;
mod health;
mod opencl;
mod trace;

use std::{
    io,
    process::{Command, Output, Stdio},
};

use gpuinv_drivers::Machine;
use serde_json::Value;

const AGENT: &str = env!("CARGO_BIN_EXE_gpuinv-agent");

/// The agent with these words as its arguments, in the machine's own folder.
fn agent(machine: &Machine, words: &str) -> Command {
    let mut command = machine.command(AGENT);
    command.args(words.split_whitespace()).current_dir(machine.path(""));
    command
}

fn run(machine: &Machine, words: &str) -> Ran {
    agent(machine, words).output().unwrap().into()
}

/// A pipe whose reading end is closed.
fn closed_pipe() -> Stdio {
    io::pipe().unwrap().1.into()
}

#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { status: output.status.code(), out, err }
    }
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// Asserts that standard error is one line, which contains this text.
    #[track_caller]
    fn says(self, part: &str) -> Self {
        assert!(self.err.contains(part) && self.err.lines().count() == 1, "{}", self.err);
        self
    }
}

/// A machine with NVIDIA GPUs on the buses 3a, 3b and so on.
fn nvidia_machine(gpus: u32) -> Machine {
    let machine = Machine::new();
    (0..gpus).for_each(|at| machine.add_nvidia_gpu(&format!("0000:{:x}:00.0", 0x3a + at)));
    machine
}

#[test]
fn a_reader_that_leaves_does_not_turn_a_failure_into_success() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/faults/nvmlDeviceGetPowerUsage", "crash");
    machine.set("/opencl/libnvidia-opencl.so.1/faults/*", "crash");
    for words in ["check", "opencl", "features get power_usage"] {
        let ran = Ran::from(agent(&machine, words).stdout(closed_pipe()).output().unwrap());
        ran.exits(2).says("crashed (SIGSEGV)");
    }
}
