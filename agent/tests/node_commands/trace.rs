use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use gpuinv_drivers::{Machine, PciDevice, has_program, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{AGENT, Ran, agent, nvidia_machine, run};

/// A trace of a shell that runs `setup`, and then lasts until its input is closed.
struct Tracing<'a> {
    machine: &'a Machine,
    child: Child,
}

impl<'a> Tracing<'a> {
    fn start(machine: &'a Machine, options: &str, setup: &str) -> Self {
        Self::with(machine, agent(machine, ""), options, setup)
    }

    fn with(machine: &'a Machine, mut command: Command, options: &str, setup: &str) -> Self {
        let script = format!("{setup}\n: > started\nread line\nexit 0");
        command.args("trace --summary summary.json".split(' ')).args(options.split(' '));
        command.args(["--", "sh", "-c", &script]);
        // Its own process group keeps the trace out of a terminal's foreground, wherever the tests
        // run.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        wait_until("the command to start", || machine.path("started").exists());
        Self { machine, child }
    }

    /// Waits for a row whose power and temperature are these.
    fn wait_for_row(&self, values: &str) {
        let csv = || fs::read_to_string(self.machine.path("gpuinv-trace.csv")).unwrap();
        wait_until(values, || csv().ends_with(&format!(",{values}\n")));
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the trace to end without the command's input being closed.
    fn ends_by_itself(mut self) -> (Ran, Value) {
        let _input = self.child.stdin.take();
        self.finish()
    }

    fn finish(self) -> (Ran, Value) {
        let ran = self.child.wait_with_output().unwrap().into();
        let summary = fs::read(self.machine.path("summary.json")).unwrap();
        (ran, serde_json::from_slice(&summary).unwrap())
    }
}

fn amd_gpu(address: &str, watts: u32) -> PciDevice {
    PciDevice::new(address, "1002:744c", 0x0300)
        .driver("amdgpu")
        .file("hwmon/hwmon0/power1_average", watts * 1_000_000)
        .file("hwmon/hwmon0/temp1_input", 41_000)
}

#[test]
fn an_nvidia_gpu_is_logged_and_summed_up() {
    let machine = nvidia_machine(2);
    let tracing = Tracing::start(&machine, "-d 1", "echo own output");
    tracing.wait_for_row("70,35");
    machine.set("/nvml/gpus/1/power", 412_500);
    machine.set("/nvml/gpus/1/temp", 61);
    tracing.wait_for_row("412.5,61");
    machine.set("/nvml/gpus/1/energy", 1_250_000);
    let (ran, summary) = tracing.finish();
    let ran = ran.exits(0);
    assert_eq!(ran.out, "own output\n");
    assert!(ran.err.contains("250.00 J") && ran.err.contains("peak 412.5 W"), "{}", ran.err);
    assert_eq!(summary["pci"], "0000:3b:00.0");
    assert_eq!(
        (&summary["energy_source"], &summary["temp_peak"]),
        (&json!("counter"), &json!(61.0))
    );
    assert!((70.0..412.5).contains(&summary["power_mean"].as_f64().unwrap()));
    let csv = fs::read_to_string(machine.path("gpuinv-trace.csv")).unwrap();
    assert_eq!(csv.lines().next(), Some("time,elapsed,power,temp"));
    assert_eq!(summary["samples"], csv.lines().count() - 1);
}

#[test]
fn the_instant_power_is_preferred_to_the_mean() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/fields/186", 99_000);
    let (_, summary) = Tracing::start(&machine, "-d 0", "").finish();
    assert_eq!(summary["power_peak"], 99.0);
}

#[test]
fn an_amd_gpu_is_named_by_its_opencl_view_and_read_from_sysfs() {
    let machine = Machine::new();
    machine.plug(amd_gpu("0000:03:00.0", 20));
    machine.plug(amd_gpu("0000:c1:00.0", 150));
    let view = |bus: u32| json!({"type": 4, "vendor_id": 0x1002, "khr_address": [0, bus, 0, 0]});
    machine.install_opencl_driver("librusticl.so", "rusticl", json!([view(0xc1), view(3)]));
    let tracing = Tracing::start(&machine, "-d rusticl:0", "");
    tracing.wait_for_row("150,41");
    let (ran, summary) = tracing.finish();
    ran.exits(0);
    assert_eq!(
        (&summary["pci"], &summary["energy_source"]),
        (&json!("0000:c1:00.0"), &json!("samples"))
    );
    assert!((summary["power_mean"].as_f64().unwrap() - 150.0).abs() < 1e-6);
}

#[test]
fn an_intel_gpu_has_only_an_energy_counter() {
    let machine = Machine::new();
    let gpu = PciDevice::new("0000:03:00.0", "8086:e20b", 0x0300).driver("xe");
    machine.plug(gpu.file("hwmon/hwmon2/energy1_input", 5_000_000));
    let tracing = Tracing::start(&machine, "-d 0", "");
    machine.write_device_file("0000:03:00.0", "hwmon/hwmon2/energy1_input", 5_500_000);
    let (_, summary) = tracing.finish();
    assert_eq!((&summary["energy"], &summary["temp_peak"]), (&json!(0.5), &Value::Null));
    assert!(summary["power_peak"].as_f64() > Some(0.0));
}

#[test]
fn a_sleeping_gpu_is_read_once_the_command_wakes_it() {
    let machine = Machine::new();
    machine.plug(amd_gpu("0000:03:00.0", 20).file("power/runtime_status", "suspended"));
    let tracing = Tracing::start(&machine, "-d 03:00.0", "");
    tracing.wait_for_row(",");
    machine.write_device_file("0000:03:00.0", "power/runtime_status", "active");
    tracing.wait_for_row("20,41");
    tracing.finish().0.exits(0);
}

#[test]
fn a_driver_that_crashes_leaves_a_gap_and_the_command_alone() {
    let machine = nvidia_machine(1);
    let tracing = Tracing::start(&machine, "-d 0", "");
    machine.set("/nvml/gpus/0/faults/nvmlDeviceGetPowerUsage", "crash");
    tracing.wait_for_row(",");
    machine.unset("/nvml/gpus/0/faults");
    tracing.wait_for_row("70,35");
    let (ran, summary) = tracing.finish();
    assert!(ran.exits(0).err.contains("the trace has a gap: NVML crashed"));
    assert!(summary["missed"].as_u64() >= Some(1));
}

#[test]
fn a_hung_driver_does_not_hold_up_the_end() {
    let machine = nvidia_machine(1);
    let tracing = Tracing::start(&machine, "-d 0 --probe-timeout 24h", "");
    machine.set("/nvml/gpus/0/faults/nvmlDeviceGetPowerUsage", "hang");
    wait_until("the hang", || machine.journal().iter().any(|note| note.text == "hang"));
    let (ran, summary) = tracing.finish();
    ran.exits(0);
    assert_eq!(summary["missed"], 1);
}

#[test]
fn the_exit_status_is_the_commands() {
    let machine = nvidia_machine(1);
    let trace = |command: &[&str]| -> Ran {
        agent(&machine, "trace -d 0 --").args(command).output().unwrap().into()
    };
    trace(&["sh", "-c", "exit 37"]).exits(37);
    trace(&["sh", "-c", "kill -KILL $$"]).exits(128 + 9);
    trace(&["./absent"]).exits(127).says("cannot run './absent'");
    trace(&["./scenario.json"]).exits(126);
}

#[test]
fn signals_reach_the_command_and_the_summary_is_still_made() {
    for (signal, setup, status) in
        [(Signal::TERM, "", 128 + 15), (Signal::USR1, "trap 'exit 5' USR1", 5)]
    {
        let machine = nvidia_machine(1);
        let tracing = Tracing::start(&machine, "-d 0", setup);
        tracing.signal(signal);
        let (ran, summary) = tracing.ends_by_itself();
        assert!(ran.exits(status).err.contains("peak 70.0 W"));
        assert_eq!(summary["exit_status"], status);
    }
}

#[test]
fn under_nohup_a_hangup_stays_ignored() {
    if !has_program("nohup") {
        return;
    }
    let machine = nvidia_machine(1);
    let mut nohup = machine.command("nohup");
    nohup.arg(AGENT).current_dir(machine.path(""));
    let tracing = Tracing::with(&machine, nohup, "-d 0", "");
    tracing.signal(Signal::HUP);
    tracing.signal(Signal::TERM);
    tracing.ends_by_itself().0.exits(128 + 15);
}

#[test]
fn the_command_keeps_its_device_mask() {
    let machine = nvidia_machine(2);
    let mut command = agent(&machine, "trace -d cuda:1 -- printenv CUDA_VISIBLE_DEVICES");
    let ran = Ran::from(command.env("CUDA_VISIBLE_DEVICES", "1").output().unwrap()).exits(0);
    assert_eq!(ran.out, "1\n");
    assert!(ran.err.contains("0000:3b:00.0"), "{}", ran.err);
}

#[test]
fn the_command_is_not_run_when_it_cannot_be_traced() {
    let machine = nvidia_machine(2);
    machine.plug(PciDevice::new("0000:03:00.0", "1002:744c", 0x0300).driver("amdgpu"));
    for (options, status, reason) in [
        ("-d 7", 1, "no GPU is '7'"),
        ("-d 0-1", 2, "run one trace for each"),
        ("-d amd_gpu=0", 2, "tells neither power nor temperature"),
        ("-d 0 --every 0ms", 2, "from 1ms"),
        ("-d 0 --csv absent/trace.csv", 2, "cannot write --csv absent/trace.csv"),
    ] {
        run(&machine, &format!("trace {options} -- touch ran")).exits(status).says(reason);
    }
    assert!(!machine.path("ran").exists());
}
