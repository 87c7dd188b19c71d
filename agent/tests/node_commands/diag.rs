//! `diag` on PoCL. The faults come from the feature `planted-faults`, which tests always have.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use gpuinv_drivers::{Machine, nvidia_uuid, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{Ran, agent, closed_pipe, nvidia_machine, run};

const TESTS: [&str; 8] = [
    "memory",
    "compute",
    "memory_bandwidth",
    "fp32",
    "fp64",
    "tensor",
    "host_to_device",
    "device_to_host",
];
const ON_POCL: &str = "diag --platform portable -o json";
/// It ends only when something stops it.
const ENDLESS: &str = "diag --level burn --for 24h -o json";

/// A machine with PoCL, and with 16 MiB to spare for each of its devices.
struct Node {
    machine: Machine,
    devices: u32,
    gpus: u32,
}

impl Node {
    fn with_cpu() -> Option<Self> {
        Self::new(1, 0)
    }

    /// PoCL's devices pose as the GPUs that the stand-in for NVML reports. Their power limits
    /// differ, so that their speeds, which depend on the other tests, are not compared.
    fn with_gpus(gpus: u32) -> Option<Self> {
        let node = Self::new(gpus, gpus)?;
        for gpu in 0..gpus {
            node.machine.set(&format!("/nvml/gpus/{gpu}/power_limit"), 700_000 - gpu * 1000);
        }
        Some(node)
    }

    fn new(devices: u32, gpus: u32) -> Option<Self> {
        let machine = nvidia_machine(gpus);
        if gpus > 0 {
            fs::remove_file(machine.path("vendors/libnvidia-opencl.so.1.icd")).unwrap();
        }
        machine.write("proc/meminfo", format!("MemAvailable: {} kB\n", devices * 2 * 16 * 1024));
        machine.install_pocl().then_some(Self { machine, devices, gpus })
    }

    fn command(&self, words: &str) -> Command {
        let mut command = agent(&self.machine, words);
        // Compiling takes most of a run, so the tests share PoCL's cache.
        command.env("POCL_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/pocl-cache"));
        command.env("POCL_DEVICES", vec!["pthread"; self.devices as usize].join(" "));
        command.env("POCL_MAX_PTHREAD_COUNT", "2");
        if self.gpus > 0 {
            command.env("GPUINV_POSE", "1");
        }
        command
    }

    fn run(&self, words: &str) -> Ran {
        self.command(words).output().unwrap().into()
    }

    fn run_with(&self, fault: &str, words: &str) -> Ran {
        self.command(words).env("GPUINV_PLANT", fault).output().unwrap().into()
    }

    /// Returns once a child process tests the GPU, and gives that child's id too.
    fn start(&self, words: &str) -> (Running, u32) {
        let mut command = self.command(words);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let parent = child.id();
        let running = Running(Some(child));
        (running, wait_for("the test's process", || testing_child(parent)))
    }
}

/// Kills the command if the test fails before it has ended.
struct Running(Option<Child>);

impl Running {
    fn finish(mut self) -> Ran {
        wait_until("diag to end", || self.0.as_mut().unwrap().try_wait().unwrap().is_some());
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// The child that has the role `diag` and has loaded PoCL.
fn testing_child(parent: u32) -> Option<u32> {
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        let is_it = read("cmdline").ends_with("__probe\0diag\0")
            && read("status").contains(&format!("\nPPid:\t{parent}\n"))
            && read("maps").contains("libpocl");
        is_it.then(|| entry.file_name().to_str()?.parse().ok())?
    })
}

/// The results of the device at this position.
fn device(results: &Value, position: usize) -> &[Value] {
    &results.as_array().unwrap()[position * TESTS.len()..][..TESTS.len()]
}

fn result<'a>(results: &'a [Value], test: &str) -> &'a Value {
    results.iter().find(|result| result["test"] == test).unwrap()
}

fn tests_that<'a>(results: &'a [Value], outcome: &str) -> Vec<&'a str> {
    let fitting = results.iter().filter(|result| result["result"] == outcome);
    fitting.map(|result| result["test"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_says(result: &Value, part: &str) {
    assert!(result["detail"].as_str().is_some_and(|it| it.contains(part)), "{result:#}");
}

/// Asserts that the fault fails these tests and no other, each with this in its detail.
#[track_caller]
fn assert_caught(fault: &str, expected: &[(&str, &str)]) {
    let Some(node) = Node::with_cpu() else { return };
    let results = node.run_with(fault, &format!("{ON_POCL} --seed 1")).exits(2).json();
    let results = device(&results, 0);
    let tests: Vec<_> = expected.iter().map(|(test, _)| *test).collect();
    assert_eq!(tests_that(results, "failed"), tests, "{results:#?}");
    expected.iter().for_each(|(test, part)| assert_says(result(results, test), part));
}

#[test]
fn a_good_device_passes_and_what_it_lacks_is_skipped() {
    let Some(node) = Node::with_cpu() else { return };
    let results = node.run(&format!("{ON_POCL} --seed 42")).exits(0).json();
    let results = device(&results, 0);
    assert_eq!(Vec::from_iter(results.iter().map(|it| it["test"].as_str().unwrap())), TESTS);
    assert_eq!(tests_that(results, "skipped"), ["tensor"]);
    assert_eq!(result(results, "tensor")["supported"], false);
    for test in ["memory_bandwidth", "fp32", "fp64", "host_to_device", "device_to_host"] {
        assert!(result(results, test)["value"].as_f64() > Some(0.0), "{test}");
    }
    let memory = result(results, "memory");
    let mib = memory["value"].as_f64().unwrap() * 1024.0;
    assert_eq!((mib.round(), &memory["unit"]), (16.0, &json!("GiB")));
    assert_eq!((&memory["seed"], memory.get("pci")), (&json!(42), Some(&Value::Null)));
    assert_says(result(results, "compute"), "integer, local memory, FP32, FP64, FP16");

    let text = node.run("diag --platform portable --seed 42").exits(0).out;
    assert!(text.lines().next().unwrap().ends_with(": passed"), "{text}");
    assert!(text.contains("seed was 42") && text.contains("not judged"), "{text}");
}

#[test]
fn a_flipped_bit_is_named_by_its_address() {
    let address = "address 0x12344 holds";
    let tests = ["memory", "memory_bandwidth", "device_to_host"];
    assert_caught("flipped_bit", &tests.map(|test| (test, address)));
}

#[test]
fn a_bit_that_flips_when_it_is_read_is_caught() {
    let tests = ["memory", "memory_bandwidth", "host_to_device"];
    assert_caught("flipped_read", &tests.map(|test| (test, "(bits 0x00000020)")));
}

#[test]
fn stuck_and_coupled_bits_are_caught() {
    let Some(node) = Node::with_cpu() else { return };
    for fault in ["stuck_bit", "coupled_bits"] {
        let results = node.run_with(fault, ON_POCL).exits(2).json();
        let memory = result(device(&results, 0), "memory");
        assert_says(memory, "address 0x12344 holds");
        assert_says(memory, "(bits 0x00000020)");
    }
}

#[test]
fn an_address_that_aliases_another_names_both() {
    let Some(node) = Node::with_cpu() else { return };
    let results = node.run_with("alias", ON_POCL).exits(2).json();
    for part in ["0x12340", "0x112340", "holds what was written to"] {
        assert_says(result(device(&results, 0), "memory"), part);
    }
}

#[test]
fn one_wrong_unit_is_named() {
    let tests = ["compute", "fp32", "fp64"];
    assert_caught("wrong_unit", &tests.map(|test| (test, "are wrong, from work-group 5")));
}

#[test]
fn work_that_never_ran_fails_every_test() {
    let tests = TESTS.into_iter().filter(|&test| test != "tensor");
    assert_caught("lost_work", &Vec::from_iter(tests.map(|test| (test, "work never ran"))));
}

#[test]
fn a_burn_holds_the_load_and_stops_at_a_wrong_result() {
    let Some(node) = Node::with_cpu() else { return };
    let results = node.run(&format!("{ON_POCL} --level burn --for 2s")).exits(0).json();
    for test in ["compute", "memory"] {
        let held = result(device(&results, 0), test);
        assert!(held["result"] == "passed" && held["duration"].as_f64() >= Some(1.0), "{held}");
    }
    let results = node.run_with("wrong_unit", &format!("{ENDLESS} -p portable")).exits(2).json();
    assert_says(result(device(&results, 0), "fp32"), "from work-group 5");
    assert_says(result(device(&results, 0), "memory"), "not run after fp32 failed");
}

#[test]
fn a_crash_fails_that_gpu_alone() {
    let Some(node) = Node::with_gpus(2) else { return };
    let results = node.run_with("crash@0", "diag -o json").exits(2).json();
    let (crashed, other) = (device(&results, 0), device(&results, 1));
    assert_says(result(crashed, "memory_bandwidth"), "crashed (SIGABRT)");
    assert_eq!((tests_that(crashed, "failed").len(), tests_that(crashed, "skipped").len()), (1, 7));
    assert_eq!(tests_that(other, "passed").len(), 7, "{other:#?}");
    assert_eq!(
        (&other[0]["pci"], &other[0]["uuid"]),
        (&json!("0000:3b:00.0"), &json!(nvidia_uuid(1)))
    );
    assert_eq!((&other[0]["temp_peak"], &other[0]["power_mean"]), (&json!(35.0), &json!(70.0)));
}

#[test]
fn a_hang_fails() {
    let Some(node) = Node::with_cpu() else { return };
    let results = node.run_with("hang", &format!("{ON_POCL} --probe-timeout 10s")).exits(2).json();
    assert_says(result(device(&results, 0), "memory_bandwidth"), "gave no answer within 10s");
}

#[test]
fn a_gpu_far_below_its_sibling_in_two_runs_is_slow() {
    let Some(node) = Node::new(2, 2) else { return };
    let results = node.run_with("slow@1", "diag -o json").exits(1).json();
    let bandwidth = result(device(&results, 1), "memory_bandwidth");
    assert_eq!((&bandwidth["result"], &bandwidth["slow"]), (&json!("passed"), &json!(true)));
    assert_says(bandwidth, "below its siblings'");
}

#[test]
fn a_gpu_in_use_is_refused_and_one_that_only_draws_is_not() {
    let Some(node) = Node::with_gpus(2) else { return };
    node.machine.push("/nvml/gpus/0/processes", json!({"pid": 4711}));
    node.machine.write("proc/4711/comm", "python\n");
    node.machine.push("/nvml/gpus/1/graphics_processes", json!({"pid": 900}));
    node.machine.log("NVRM: Xid (PCI:0000:3b:00): 13, pid=1, name=old, from before the tests");
    let results = node.run("diag -o json").exits(3).json();
    assert_eq!(tests_that(device(&results, 0), "skipped"), TESTS);
    assert_says(&results[0], "in use by process 4711 (python)");
    assert_eq!(tests_that(device(&results, 1), "passed").len(), 7, "{results:#}");
}

#[test]
fn it_lets_go_when_another_process_appears() {
    let Some(node) = Node::with_gpus(1) else { return };
    let (running, child) = node.start(ENDLESS);
    node.machine.set("/nvml/gpus/0/processes", json!([{"pid": child}, {"pid": 4711}]));
    let results = running.finish().exits(3).json();
    assert_says(result(device(&results, 0), "memory"), "in use by process 4711");
    assert!(!fs::exists(format!("/proc/{child}")).unwrap());
}

#[test]
fn a_signal_stops_the_tests_and_the_results_are_printed() {
    let Some(node) = Node::with_gpus(1) else { return };
    for signal in [Signal::TERM, Signal::TSTP] {
        let (running, _) = node.start(ENDLESS);
        kill_process(Pid::from_child(running.0.as_ref().unwrap()), signal).unwrap();
        let results = running.finish().exits(3).json();
        assert_says(result(device(&results, 0), "memory"), "interrupted");
    }
}

#[test]
fn a_test_that_is_killed_from_outside_does_not_fail_its_gpu() {
    let Some(node) = Node::with_gpus(1) else { return };
    let (running, child) = node.start(ENDLESS);
    kill_process(Pid::from_raw(child as i32).unwrap(), Signal::KILL).unwrap();
    let results = running.finish().exits(3).json();
    assert_says(result(device(&results, 0), "memory"), "was killed");
}

#[test]
fn what_the_driver_reports_meanwhile_fails_right_results() {
    let cases = [
        ("/nvml/gpus/0/xids", json!([48]), "Xid 48"),
        ("/nvml/gpus/0/fields/4", json!(2), "2 uncorrected memory errors"),
        ("/nvml/gpus/0/faults", json!({"*": 15}), "fallen off the bus"),
    ];
    for (pointer, value, detail) in cases {
        let Some(node) = Node::with_gpus(1) else { return };
        let (running, _) = node.start(ENDLESS);
        node.machine.set(pointer, value);
        let results = running.finish().exits(2).json();
        let results = device(&results, 0);
        assert_says(result(results, tests_that(results, "failed")[0]), detail);
    }
}

#[test]
fn a_gpu_that_is_throttled_by_heat_is_slow() {
    let Some(node) = Node::with_gpus(1) else { return };
    node.machine.set("/nvml/gpus/0/throttle", 0x40);
    let results = node.run("diag --level burn --for 4s -o json").exits(1).json();
    assert_says(result(device(&results, 0), "memory"), "throttled by hw_thermal");
}

#[test]
fn a_gpu_that_cannot_be_tested_never_passes() {
    let machine = nvidia_machine(3);
    machine.set("/nvml/gpus/1/mig", true);
    let devices = "/opencl/libnvidia-opencl.so.1/platforms/0/devices";
    machine.set(devices, machine.get(devices).as_array().unwrap()[..2].to_vec());
    let results = run(&machine, "diag -o json").exits(3).json();
    let reasons = ["CL_DEVICE_NOT_AVAILABLE", "partitioned", "no OpenCL driver lists it"];
    for (position, reason) in reasons.into_iter().enumerate() {
        assert_eq!(tests_that(device(&results, position), "skipped"), TESTS);
        assert_says(&device(&results, position)[0], reason);
    }
    let text = run(&machine, "diag --device 1").exits(3).out;
    assert!(text.starts_with("0000:3b:00.0, NVIDIA H100 80GB HBM3: could not tell\n"), "{text}");
    assert!(!text.contains("0000:3a:00.0"), "{text}");
    Ran::from(agent(&machine, "diag").stdout(closed_pipe()).output().unwrap()).exits(3);
}

#[test]
fn a_mistake_is_not_taken_for_a_slow_or_failed_gpu() {
    run(&Machine::new(), "diag").exits(3).says("there is no GPU; --platform");
    let machine = nvidia_machine(1);
    run(&machine, "diag --level long").exits(3).says("quick, full, burn");
    run(&machine, "diag --for 1m").exits(3).says("add --level burn");
    run(&machine, "diag --device 7").exits(3).says("no GPU is '7'");
    run(&machine, "diag --platform rocm").exits(3).says("choose from: NVIDIA CUDA");
}
