//! Running `gpuinv-agent scan`, and reading its answer.

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

use gpuinv_drivers::Machine;
use serde_json::Value;

const NOBODY: u32 = 65534;

/// Sets a long probe timeout by default, so that a busy test machine does not look like a hung
/// driver.
pub(crate) fn agent(machine: &Machine) -> Command {
    let mut command = machine.command(env!("CARGO_BIN_EXE_gpuinv-agent"));
    command.env("GPUINV_PROBE_TIMEOUT", "80s");
    command
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub(crate) fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn scan(machine: &Machine) -> Scan {
    Scan::by(agent(machine).arg("scan"))
}

#[track_caller]
pub(crate) fn scan_without_root(machine: &Machine) -> Scan {
    // The program may lie in a folder that is closed to other users.
    let program = File::open(env!("CARGO_BIN_EXE_gpuinv-agent")).unwrap();
    let mut command = machine.command(format!("/proc/self/fd/{}", program.as_raw_fd()));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    Scan::by(command.arg("scan"))
}

pub(crate) struct Scan(pub Value);

impl Scan {
    #[track_caller]
    pub(crate) fn by(command: &mut Command) -> Self {
        Self(serde_json::from_str(&printed(command.args(["-o", "json"]))).unwrap())
    }

    /// One field of every GPU.
    #[track_caller]
    pub(crate) fn each(&self, field: &str) -> Value {
        column(&self.0["gpus"], field)
    }

    /// One field of every OpenCL view of every GPU.
    #[track_caller]
    pub(crate) fn views(&self, field: &str) -> Value {
        self.each("opencl").as_array().unwrap().iter().map(|views| column(views, field)).collect()
    }

    /// One field of every OpenCL device that is tied to no GPU.
    #[track_caller]
    pub(crate) fn other_opencl(&self, field: &str) -> Value {
        column(&self.0["node"]["other_opencl"], field)
    }

    /// Fails unless there is exactly one GPU.
    #[track_caller]
    pub(crate) fn only_gpu(&self) -> &Value {
        assert_eq!(self.0["gpus"].as_array().unwrap().len(), 1, "{:#}", self.0);
        &self.0["gpus"][0]
    }

    /// A source's status, and its reason or nothing.
    pub(crate) fn source(&self, name: &str) -> (&str, &str) {
        let sources = self.0["sources"].as_array().unwrap();
        let source = sources.iter().find(|source| source["name"] == name).unwrap();
        (source["status"].as_str().unwrap(), source["reason"].as_str().unwrap_or_default())
    }
}

#[track_caller]
pub(crate) fn column(records: &Value, field: &str) -> Value {
    let cell = |record: &Value| record.get(field).unwrap_or_else(|| panic!("no {field}")).clone();
    records.as_array().unwrap().iter().map(cell).collect()
}

/// Compares the fields that `expected` names.
#[track_caller]
pub(crate) fn assert_has(record: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(record.get(field), Some(value), "{field} of {record:#}");
    }
}

/// Runs a command that must fail, and returns its one line of error.
#[track_caller]
pub(crate) fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), text.lines().count()), (Some(2), 1), "{text}");
    text
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "'{part}' is not in: {text}");
}
