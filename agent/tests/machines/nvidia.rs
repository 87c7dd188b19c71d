//! The detailed facts of an NVIDIA GPU.

use gpuinv_drivers::{Machine, nvidia_uuid};
use serde_json::json;

use crate::support::*;

#[test]
fn three_sources_give_one_gpu_with_all_its_facts_and_samples() {
    let machine = Machine::new();
    machine.add_nvidia_gpu("0000:3b:00.0");
    machine.set("/nvml/gpus/0/memory_used", 1 << 30);
    let found = scan(&machine);
    assert_eq!(found.source("nvml"), ("ok", ""));
    assert_eq!(found.each("sources"), json!([["sysfs", "nvml", "opencl"]]));
    assert_has(
        found.only_gpu(),
        json!({
            "pci": "0000:3b:00.0", "uuid": nvidia_uuid(0), "serial": "1650000000000", "state": "ok",
            "vendor": "nvidia", "model": "NVIDIA H100 80GB HBM3", "memory": 81559_u64 << 20,
            "architecture": "Hopper", "compute_capability": "9.0", "sm_count": 132,
            "warp_size": 32, "registers": 65536, "shared_memory": 49152, "max_threads": 1024,
            "driver": "580.65.06", "cuda": "13.0", "vbios": "96.00.99.00.01", "ecc": true,
            "remapped_correctable": 0, "recovery_action": "none", "mig": false, "nvlinks": null,
        }),
    );
    assert_has(
        found.only_gpu(),
        json!({
            "util": 0, "memory_used": 1 << 30, "temp": 35, "memory_temp": 40, "sm_clock": 345,
            "memory_clock": 2619, "fan": null, "throttle": ["idle"], "pcie_gen": 5, "process_count": 0,
        }),
    );
}

#[test]
fn power_limits_memory_repair_and_the_recovery_action_are_read() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/power_limit", 450_500);
    machine.set("/nvml/gpus/0/ecc_next", false);
    let fields = json!({"3": 11, "4": 1, "29": 2, "30": 3, "31": 0, "142": 5, "143": 6, "144": 1, "145": 0, "230": 1});
    machine.set("/nvml/gpus/0/fields", fields);
    assert_has(
        scan(&machine).only_gpu(),
        json!({
            "power_limit": 450.5, "power_limit_min": 200.0, "power_limit_max": 700.0, "ecc": true,
            "ecc_next": false, "ecc_corrected": 11, "ecc_uncorrected": 1, "retired_pages": 5,
            "retirement_pending": false, "remapped_correctable": 5, "remapped_uncorrectable": 6,
            "remap_pending": true, "remap_failed": false, "recovery_action": "reset", "memory_temp": null,
        }),
    );
}

#[test]
fn only_a_gpu_that_has_joined_a_real_fabric_has_a_clique() {
    let machine = nvidia_machine(3);
    machine.set("/nvml/gpus/0/fabric", json!({"cluster": vec![0xab; 16], "clique": 9}));
    machine.set("/nvml/gpus/1/fabric", json!({"cluster": vec![0xab; 16], "clique": 9, "state": 2}));
    machine.set("/nvml/gpus/2/fabric", json!({"cluster": vec![0; 16], "clique": 0}));
    let cliques = json!(["abababab-abab-abab-abab-abababababab.9", null, null]);
    assert_eq!(scan(&machine).each("clique"), cliques);
}

#[test]
fn processes_come_with_their_user_and_their_job_or_pod() {
    let machine = nvidia_machine(2);
    let pod = "0a1b2c3d-1111-2222-3333-444455556666";
    machine.write("etc/passwd", "root:x:0:0::/root:/bin/sh\nada:x:1000:1000::/home/ada:/bin/sh\n");
    add_process(&machine, 40, "train", 1000, "/system.slice/slurmstepd.scope/job_4711/step_0");
    add_process(&machine, 41, "serve", 2000, &format!("/kubepods/burstable/pod{pod}/abc"));
    machine.set(
        "/nvml/gpus/1/processes",
        json!([{"pid": 40, "memory": 4096}, {"pid": 41, "gpu_instance": 2}]),
    );
    machine.set("/nvml/gpus/1/graphics_processes", json!([{"pid": 40}, {"pid": 42}]));
    let found = scan(&machine);
    assert_eq!(found.each("process_count"), json!([0, 3]));
    for (field, expected) in [
        ("pid", json!([40, 41, 42])),
        ("name", json!(["train", "serve", null])),
        ("user", json!(["ada", "2000", null])),
        ("type", json!(["compute", "compute", "graphics"])),
        ("memory", json!([4096, null, null])),
        ("slurm_job", json!(["4711", null, null])),
        ("pod", json!([null, pod, null])),
        ("gpu_instance", json!([null, 2, null])),
    ] {
        assert_eq!(column(&found.0["gpus"][1]["processes"], field), expected, "{field}");
    }
}

#[test]
fn a_drivers_text_cannot_control_the_terminal() {
    let machine = nvidia_machine(1);
    machine.set("/nvml/gpus/0/name", "H100\u{1b}[2J");
    for flags in [&["scan"][..], &["scan", "--long"]] {
        let text = printed(agent(&machine).args(flags));
        assert!(text.contains("H100") && !text.contains('\u{1b}'), "{text:?}");
    }
}
