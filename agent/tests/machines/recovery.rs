//! A running agent whose drivers fail, and work again.

use std::path::Path;

use gpuinv_drivers::{Machine, wait_for, wait_until};
use gpuinv_model::Metric;
use gpuinv_proto::v1::{GpuState, Source, SourceStatus};
use serde_json::json;

use crate::support::*;

const SHORT_LIMIT: &[&str] = &["--probe-timeout", "1s"];

#[test]
fn ticks_and_the_other_sources_do_not_wait_for_a_hung_nvml() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.plug(radeon("0000:20:00.0").file("gpu_busy_percent", 1));
    let agent = RunningAgent::start(&machine, &server, &["--probe-timeout", "1h"]);
    server.wait_for_samples(Metric::Util, &[Some(0), Some(1)]);
    machine.set("/nvml/faults/*", "hang_ignoring_sigterm");
    wait_until("the hang", || !noted(&machine, "hang").is_empty());
    machine.write_device_file("0000:20:00.0", "gpu_busy_percent", 2);
    server.wait_for_samples(Metric::Util, &[None, Some(2)]);
    server.wait_for_ticks(10);
    assert_eq!(noted(&machine, "nvml init").len(), 1);
    agent.stop();
}

#[test]
fn a_hung_probe_gets_sigterm_then_sigkill_and_only_then_a_successor() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, SHORT_LIMIT);
    server.wait_for_samples(Metric::Temp, &[Some(35)]);
    machine.set("/nvml/faults/nvmlDeviceGetPowerUsage", "hang_ignoring_sigterm");
    let stuck = wait_for("the hang", || noted(&machine, "hang").first().copied());
    let reason = server.wait_for_source(Source::Nvml, SourceStatus::TimedOut);
    assert_eq!(reason, "NVML gave no answer within 1s");
    server.wait_for_states(&[GpuState::Unresponsive]);

    // A change on the bus starts a new probe at once.
    machine.add_nvidia_gpu("0000:11:00.0");
    wait_until("a new probe", || noted(&machine, "nvml init").last() != Some(&stuck));
    assert!(!Path::new(&format!("/proc/{stuck}")).exists());
    assert_eq!(noted(&machine, "sigterm").first(), Some(&stuck));

    machine.unset("/nvml/faults");
    server.wait_for_samples(Metric::Temp, &[Some(35), Some(35)]);
    server.wait_for_states(&[GpuState::Ok, GpuState::Ok]);
}

#[test]
fn a_crash_of_nvml_is_told_and_heals() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::Temp, &[Some(35)]);
    machine.set("/nvml/faults/nvmlDeviceGetTemperature", "crash");
    assert_eq!(
        server.wait_for_source(Source::Nvml, SourceStatus::Failed),
        "NVML crashed (SIGSEGV)"
    );
    server.wait_for_samples(Metric::Temp, &[None]);
    machine.unset("/nvml/faults");
    server.wait_for_samples(Metric::Temp, &[Some(35)]);
    server.wait_for_source(Source::Nvml, SourceStatus::Ok);
}

#[test]
fn both_libraries_are_tried_again_after_a_bad_start() {
    let (machine, server) = (nvidia_machine(2), Server::start());
    machine.set("/nvml/faults/nvmlInit_v2", VERSION_MISMATCH);
    machine.set(&format!("{NVIDIA_ICD}/faults/*"), "crash");
    let _agent = RunningAgent::start(&machine, &server, &[]);
    assert_contains(&server.wait_for_source(Source::Nvml, SourceStatus::Failed), "mismatch");
    assert_contains(&server.wait_for_source(Source::Opencl, SourceStatus::Failed), "crashed");
    server.wait_for_states(&[GpuState::Unresponsive; 2]);
    machine.unset("/nvml/faults");
    machine.unset(&format!("{NVIDIA_ICD}/faults"));
    server.wait_for_inventory(|all| all.gpus.iter().map(|gpu| gpu.sources.len()).eq([3, 3]));
}

#[test]
fn a_hung_opencl_driver_heals_by_itself() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(radeon("0000:20:00.0"));
    machine.install_opencl_driver("libamdocl64.so", "ROCm", vec![rocm_device(0x20, 0)].into());
    machine.set("/opencl/libamdocl64.so/faults/*", "hang");
    let _agent = RunningAgent::start(&machine, &server, SHORT_LIMIT);
    assert_contains(&server.wait_for_source(Source::Opencl, SourceStatus::TimedOut), "libamdocl64");
    machine.unset("/opencl/libamdocl64.so/faults");
    server.wait_for_inventory(|all| all.gpus[0].opencl.len() == 1);
}

#[test]
fn a_lost_gpu_is_unresponsive_until_it_answers_again() {
    let (machine, server) = (nvidia_machine(2), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_states(&[GpuState::Ok; 2]);
    machine.set("/nvml/gpus/0/faults/*", GPU_IS_LOST);
    server.wait_for_states(&[GpuState::Unresponsive, GpuState::Ok]);
    // The next probe cannot even open the GPU.
    server.wait_for_inventory(|all| all.gpus[0].index.is_none());
    server.wait_for_samples(Metric::Temp, &[None, Some(35)]);
    machine.unset("/nvml/gpus/0/faults");
    server.wait_for_samples(Metric::Temp, &[Some(35); 2]);
    server.wait_for_states(&[GpuState::Ok; 2]);
}

#[test]
fn a_hung_sensor_is_told_and_heals_and_the_other_gpu_is_sampled_throughout() {
    let (machine, server) = (Machine::new(), Server::start());
    let (hung, sound, sensor) = ("0000:03:00.0", "0000:04:00.0", "gpu_busy_percent");
    machine.plug(radeon(hung).file(sensor, 1));
    machine.plug(radeon(sound).file(sensor, 1));
    let _agent = RunningAgent::start(&machine, &server, SHORT_LIMIT);
    server.wait_for_samples(Metric::Util, &[Some(1), Some(1)]);
    let blocked = BlockedFile::new(&machine, hung, sensor);
    server.wait_for_states(&[GpuState::Unresponsive, GpuState::Ok]);
    assert_contains(&server.wait_for_source(Source::Sysfs, SourceStatus::TimedOut), hung);
    machine.write_device_file(sound, sensor, 2);
    server.wait_for_samples(Metric::Util, &[None, Some(2)]);

    machine.write_device_file(hung, sensor, 3);
    blocked.release();
    server.wait_for_samples(Metric::Util, &[Some(3), Some(2)]);
    server.wait_for_source(Source::Sysfs, SourceStatus::Ok);
    server.wait_for_states(&[GpuState::Ok; 2]);
}

#[test]
fn a_hung_full_read_keeps_the_gpus_and_their_samples_and_heals() {
    let (machine, server) = (Machine::new(), Server::start());
    let gpu = "0000:03:00.0";
    machine.plug(radeon(gpu).file("gpu_busy_percent", 1));
    let _agent = RunningAgent::start(&machine, &server, SHORT_LIMIT);
    server.wait_for_samples(Metric::Util, &[Some(1)]);
    let blocked = BlockedFile::new(&machine, gpu, "vbios_version");
    machine.plug(radeon("0000:04:00.0"));
    server.wait_for_source(Source::Sysfs, SourceStatus::TimedOut);
    machine.write_device_file(gpu, "gpu_busy_percent", 2);
    server.wait_for_samples(Metric::Util, &[Some(2)]);

    machine.write_device_file(gpu, "vbios_version", "113-A");
    blocked.release();
    server.wait_for_states(&[GpuState::Ok; 2]);
    server.wait_for_source(Source::Sysfs, SourceStatus::Ok);
}

#[test]
fn recovery_and_the_end_of_a_pause_do_not_wait_for_the_next_tick() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.set("/nvml/faults", json!({"*": "crash"}));
    let _agent = RunningAgent::start(&machine, &server, &["--interval", "24h"]);
    server.wait_for_source(Source::Nvml, SourceStatus::Failed);
    machine.unset("/nvml/faults");
    server.wait_for_source(Source::Nvml, SourceStatus::Ok);

    printed(on_node(&machine, "pause").args(["--for", "2s"]));
    wait_until("the pause to end", || machine.device_is_open());
}
