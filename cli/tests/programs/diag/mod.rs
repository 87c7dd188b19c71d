//! Testing GPUs through the fleet. PoCL computes, and poses as the GPU that a stand-in for NVML reports.

mod history;
mod orders;
mod simulated;

use std::{
    fs,
    process::{Command, Output},
};

use gpuinv_drivers::{Machine, wait_for, wait_until};
use serde_json::Value;

use crate::support::{Running, Site};

const ADDRESS: &str = "0000:3b:00.0";

struct Node(Machine);

impl Node {
    /// It has one GPU. `None` without PoCL.
    fn new() -> Option<Self> {
        let machine = Machine::new();
        machine.add_nvidia_gpu(ADDRESS);
        fs::remove_file(machine.path("vendors/libnvidia-opencl.so.1.icd")).unwrap();
        machine.write("proc/meminfo", "MemAvailable: 32768 kB\n");
        machine.install_pocl().then_some(Self(machine))
    }

    fn command(&self, site: &Site, words: &str) -> Command {
        self.program(site, "gpuinv-agent", words)
    }

    fn program(&self, site: &Site, name: &str, words: &str) -> Command {
        let mut command = site.command_on(&self.0, name);
        // Compiling takes most of a run, so the tests share PoCL's cache.
        command.env("POCL_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/pocl-cache"));
        command.env("POCL_DEVICES", "pthread").env("POCL_MAX_PTHREAD_COUNT", "2");
        command.env("GPUINV_POSE", "1").args(words.split_whitespace());
        command
    }

    /// The agent of `gpu1`, whose tests have this planted fault. Its server need not run.
    fn spawn(&self, site: &Site, flags: &str, fault: Option<&str>) -> Running {
        let mut command = self.command(site, &format!("run --name gpu1 {flags}"));
        command.env("GPUINV_INTERVAL", "1s");
        let mut agent = Running::start(command.envs(fault.map(|fault| ("GPUINV_PLANT", fault))));
        agent.word_after("found ");
        agent
    }

    /// As `spawn`, and waits until the server has heard it.
    fn start(&self, site: &Site, flags: &str, fault: Option<&str>) -> Running {
        let mut agent = self.spawn(site, flags, fault);
        agent.word_after("reporting to ");
        site.rows_when(&["gpus", "-w", "not stale"], |gpus| gpus.len() == 1);
        agent
    }

    /// How many processes of this machine have this probe role.
    fn count_processes(&self, role: &str) -> usize {
        let sysroot = format!("GPUINV_SYSROOT={}\0", self.0.sysroot().display());
        let is_it = |entry: &fs::DirEntry| {
            let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
            read("cmdline").contains(&format!("__probe\0{role}\0"))
                && read("environ").contains(&sysroot)
        };
        fs::read_dir("/proc").unwrap().flatten().filter(is_it).count()
    }

    fn wait_for_tests(&self) {
        wait_until("the tests to start", || self.count_processes("diag") == 1);
    }

    fn wait_for_no_tests(&self) {
        let left = || self.count_processes("diag") + self.count_processes("diag-for-agent");
        wait_until("the tests to end", || left() == 0);
    }
}

/// What a command printed as JSON, after checking its exit status.
#[track_caller]
fn results(output: Output, status: i32) -> Vec<Value> {
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(status), "{out}{err}");
    serde_json::from_str(&out).unwrap()
}

#[track_caller]
fn diag(site: &Site, words: &str, status: i32) -> Vec<Value> {
    let words = format!("diag {words} -o json");
    results(site.run(&Vec::from_iter(words.split(' '))), status)
}

/// The only GPU, once it matches a filter.
#[track_caller]
fn gpu_when(site: &Site, filter: &str) -> Value {
    wait_for(filter, || site.rows(&["gpus", "-w", filter]).pop())
}

fn leases(site: &Site) -> Vec<Value> {
    site.rows(&["lease", "list"])
}

#[track_caller]
fn assert_says(value: &Value, part: &str) {
    assert!(value.as_str().is_some_and(|text| text.contains(part)), "{value}");
}
