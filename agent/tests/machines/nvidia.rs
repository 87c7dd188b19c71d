//! The depth of an NVIDIA GPU's inventory.

use gpuinv_drivers::{Machine, nvidia_uuid};
use serde_json::json;

use crate::scan::{assert_has, scan};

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
