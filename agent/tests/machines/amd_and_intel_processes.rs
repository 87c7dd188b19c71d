//! The processes on AMD and Intel GPUs, from KFD and DRM's fdinfo.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use gpuinv_drivers::{Machine, wait_until};
use gpuinv_model::Metric;
use serde_json::{Value, json};

use crate::support::*;

const INTEL_GPU: &str = "0000:03:00.0";

fn add_client(machine: &Machine, pid: u32, fd: u32, gpu: &str, id: u32, keys: &str) {
    let text = format!("pos:\t0\ndrm-client-id:\t{id}\ndrm-pdev:\t{gpu}\n{keys}\n");
    machine.write(&format!("proc/{pid}/fdinfo/{fd}"), text);
}

fn add_link(machine: &Machine, pid: u32, fd: u32, target: &str) {
    let folder = machine.sysroot().join(format!("proc/{pid}/fd"));
    fs::create_dir_all(&folder).unwrap();
    symlink(target, folder.join(fd.to_string())).unwrap();
}

/// The pid, type and memory of each process of each GPU.
fn processes(found: &Scan) -> Value {
    let brief = |process: &Value| json!([process["pid"], process["type"], process["memory"]]);
    let of_gpu = |all: &Value| Value::from_iter(all.as_array().unwrap().iter().map(brief));
    found.each("processes").as_array().unwrap().iter().map(of_gpu).collect()
}

#[test]
fn a_rocm_process_is_only_on_the_gpus_where_it_has_memory_or_a_queue() {
    let machine = Machine::new();
    for (node, bus) in [(1, 5), (2, 6), (3, 7)] {
        let gpu = format!("0000:0{bus}:00.0");
        machine.plug(instinct(&gpu));
        add_kfd_node(&machine, node, bus << 8, node.into(), &[]);
        add_client(&machine, 40, node, &gpu, node, "drm-memory-vram:\t12 KiB");
    }
    // A second partition of the first GPU.
    add_kfd_node(&machine, 4, 5 << 8 | 1, 1, &[]);
    for (file, text) in [
        ("vram_1001", "1000000"),
        ("vram_1004", "500000"),
        ("vram_1002", "0"),
        ("vram_1003", "0"),
        ("queues/0/gpuid", "1002"),
    ] {
        machine.write(&format!("sys/class/kfd/kfd/proc/40/{file}"), text);
    }
    add_process(&machine, 40, "train", 1000, "/slurm/uid_1000/job_4711/step_0");
    let found = scan(&machine);
    assert_eq!(processes(&found), json!([[[40, "compute", 1_500_000]], [[40, "compute", 0]], []]));
    assert_eq!(found.each("process_count"), json!([1, 1, 0]));
    assert_has(
        &found.0["gpus"][0]["processes"][0],
        json!({"name": "train", "user": "1000", "slurm_job": "4711"}),
    );
}

#[test]
fn a_drm_client_counts_once_and_only_if_it_uses_the_gpu() {
    let machine = Machine::new();
    machine.plug(arc(INTEL_GPU, "i915"));
    let computes = "drm-total-local0:\t2 MiB\ndrm-engine-render:\t0 ns\ndrm-engine-compute:\t90 ns";
    for (pid, fd) in [(40, 3), (40, 4), (400, 3)] {
        add_client(&machine, pid, fd, INTEL_GPU, 1, computes);
    }
    add_link(&machine, 40, 3, "/dev/dri/renderD128");
    add_client(&machine, 40, 5, INTEL_GPU, 2, "drm-total-local0:\t1 MiB");
    add_client(
        &machine,
        41,
        3,
        INTEL_GPU,
        3,
        "drm-total-local0:\t4 KiB\ndrm-engine-render:\t5 ns\ndrm-engine-compute:\t0 ns",
    );
    add_client(&machine, 42, 3, INTEL_GPU, 4, "drm-total-local0:\t0\ndrm-engine-render:\t0 ns");
    add_client(&machine, 43, 3, INTEL_GPU, 5, computes);
    add_link(&machine, 43, 3, "/tmp/log");
    let found = scan(&machine);
    assert_eq!(processes(&found), json!([[[40, "compute", 3 << 20], [41, "graphics", 4096]]]));
    assert_has(found.only_gpu(), json!({"process_count": 2, "memory_used": (3 << 20) + 4096}));
    assert_eq!(found.0["node"]["unreadable"], json!([]));
}

#[test]
fn intels_utilization_follows_its_clients() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(arc(INTEL_GPU, "xe"));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::Util, &[Some(0)]);
    let mut cycles = 0;
    wait_until("the client's utilization", || {
        cycles += 1000;
        let keys = format!(
            "drm-total-vram0:\t1 MiB\ndrm-cycles-ccs:\t{}\ndrm-total-cycles-ccs:\t{cycles}",
            cycles * 3 / 4
        );
        add_client(&machine, 40, 3, INTEL_GPU, 1, &keys);
        server.inspect(|got| got.latest(Metric::Util) == Some(vec![Some(75)]))
    });
    server.wait_for_samples(Metric::MemoryUsed, &[Some(1 << 20)]);
    fs::remove_dir_all(machine.sysroot().join("proc/40")).unwrap();
    server.wait_for_samples(Metric::ProcessCount, &[Some(0)]);
}

#[test]
fn where_processes_are_hidden_intels_use_is_unknown_and_kfd_still_tells_of_amds() {
    let machine = Machine::new();
    machine.plug(arc(INTEL_GPU, "xe"));
    machine.plug(instinct("0000:05:00.0"));
    add_kfd_node(&machine, 1, 5 << 8, 1, &[]);
    machine.write("sys/class/kfd/kfd/proc/41/vram_1001", "4096");
    add_client(&machine, 40, 3, INTEL_GPU, 1, "drm-total-vram0:\t1 MiB");
    add_client(&machine, 41, 3, INTEL_GPU, 2, "drm-total-vram0:\t1 MiB");
    let closed = machine.sysroot().join("proc/41/fdinfo");
    fs::set_permissions(&closed, Permissions::from_mode(0o000)).unwrap();
    let found = scan_without_root(&machine);
    fs::set_permissions(&closed, Permissions::from_mode(0o755)).unwrap();
    assert_eq!(processes(&found), json!([[[40, "graphics", 1 << 20]], [[41, "compute", 4096]]]));
    assert_has(
        &found.0["gpus"][0],
        json!({"process_count": null, "memory_used": null, "util": null}),
    );
    assert_eq!(found.0["gpus"][1]["process_count"], 1);
    assert_eq!(found.0["node"]["unreadable"], json!(["other users' drm fdinfo"]));
}

#[test]
fn a_driver_without_usage_keys_does_not_make_an_open_gpu_look_free() {
    let machine = Machine::new();
    machine.plug(arc(INTEL_GPU, "i915").file("drm/renderD128/dev", "226:128"));
    machine.plug(arc("0000:04:00.0", "i915").file("drm/renderD129/dev", "226:129"));
    machine.write("proc/40/fdinfo/3", "pos:\t0\nflags:\t02\n");
    add_link(&machine, 40, 3, "/dev/dri/renderD128");
    assert_eq!(scan(&machine).each("process_count"), json!([null, 0]));
}
