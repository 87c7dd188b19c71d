//! NVML's lists of processes, and the Slurm jobs of those processes.

use gpuinv_drivers::Machine;
use serde_json::{Value, json};

use crate::support::*;

fn of_processes(found: &Scan, field: &str) -> Value {
    column(&found.0["gpus"][0]["processes"], field)
}

#[test]
fn a_driver_whose_version_3_writes_long_entries_gives_the_real_pids() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/long_process_entries", true);
    machine.set("/nvml/gpus/0/processes", json!([{"pid": 40}, {"pid": 41}, {"pid": 42}]));
    assert_eq!(of_processes(&scan(&machine), "pid"), json!([40, 41, 42]));
}

#[test]
fn version_3_is_used_where_2_is_missing() {
    let machine = nvidia_machine(1);
    machine.remove_nvml_functions(&["nvmlDeviceGetComputeRunningProcesses_v2"]);
    machine.set("/nvml/gpus/0/processes", json!([{"pid": 40}, {"pid": 41}]));
    assert_eq!(of_processes(&scan(&machine), "pid"), json!([40, 41]));
}

#[test]
fn an_mps_client_is_a_compute_process_and_counts_once() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/processes", json!([{"pid": 40}]));
    machine.set("/nvml/gpus/0/mps_processes", json!([{"pid": 40}, {"pid": 41}]));
    let found = scan(&machine);
    assert_eq!(of_processes(&found, "pid"), json!([40, 41]));
    assert_eq!(of_processes(&found, "type"), json!(["compute", "compute"]));
}

#[test]
fn a_list_that_fails_is_not_an_empty_one() {
    let machine = nvidia_machine(4);
    for (gpu, error) in [UNKNOWN_ERROR, NOT_SUPPORTED, NO_PERMISSION].into_iter().enumerate() {
        machine.set(&format!("/nvml/gpus/{gpu}/processes"), error);
    }
    machine.set("/nvml/gpus/3/mps_processes", NOT_SUPPORTED);
    let found = scan(&machine);
    assert_eq!(found.each("process_count"), json!([null, null, null, 0]));
    assert_eq!(found.each("failing_sensors"), json!([["process_count"], [], [], []]));
    assert_eq!(found.0["node"]["unreadable"], json!(["nvml processes"]));
}

#[test]
fn each_mig_device_is_asked_when_its_gpu_refuses() {
    let machine = nvidia_machine(1);
    enable_mig(&machine, 0, &[1, 2]);
    machine.set("/nvml/gpus/0/processes", NO_PERMISSION);
    machine.set("/nvml/gpus/0/mig_devices/1/processes", json!([{"pid": 40}]));
    let found = scan(&machine);
    assert_eq!(of_processes(&found, "gpu_instance"), json!([2]));
    assert_eq!(
        (found.each("process_count"), &found.0["node"]["unreadable"]),
        (json!([1]), &json!([]))
    );

    machine.set("/nvml/gpus/0/mig_devices/0/processes", NO_PERMISSION);
    let found = scan(&machine);
    assert_eq!(of_processes(&found, "pid"), json!([40]));
    assert_eq!(found.each("process_count"), json!([null]));
    assert_eq!(found.0["node"]["unreadable"], json!(["nvml processes"]));
}

fn add_child(machine: &Machine, pid: u32, name: &str, uid: u32, parent: u32) {
    add_process(
        machine,
        pid,
        name,
        uid,
        "/system.slice/slurmstepd.scope/s8D3TPW41NZC00/step_0/user",
    );
    machine.write(
        &format!("proc/{pid}/status"),
        format!("Name:\t{name}\nPPid:\t{parent}\nUid:\t{uid}\t0\t0\t0\n"),
    );
}

#[test]
fn a_job_with_a_sluid_gets_its_id_from_slurmstepd_or_else_from_its_environment() {
    let machine = nvidia_machine(1);
    add_child(&machine, 10, "slurmstepd", 0, 1);
    machine.write("proc/10/cmdline", "slurmstepd: [4711.batch]\0\0");
    add_child(&machine, 11, "slurmstepd", 1000, 10);
    machine.write("proc/11/cmdline", "slurmstepd: [666.0]\0");
    add_child(&machine, 40, "train", 1000, 11);
    machine.write("proc/40/environ", "SLURM_JOB_ID=667\0");
    add_child(&machine, 41, "train", 1000, 1);
    machine.write("proc/41/environ", "HOME=/home/ada\0SLURM_JOB_ID=4712\0");
    add_child(&machine, 42, "train", 1000, 42);
    add_process(&machine, 43, "shell", 1000, "/user.slice");
    machine.write("proc/43/environ", "SLURM_JOB_ID=668\0");
    machine
        .set("/nvml/gpus/0/processes", Value::from_iter((40..44).map(|pid| json!({"pid": pid}))));
    assert_eq!(
        of_processes(&scan(&machine), "slurm_job"),
        json!(["4711", "4712", "s8D3TPW41NZC00", null])
    );
}
