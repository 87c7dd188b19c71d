//! What tells whether an NVIDIA GPU can be used: its fabric, modes, spare memory and sensors.

use gpuinv_model::tick::Cells;
use gpuinv_proto::v1::{ComputeMode, FabricState, GpuState, Health};
use serde_json::{Value, json};

use crate::support::*;

fn fabric(mut keys: Value) -> Value {
    keys["cluster"] = vec![0xab; 16].into();
    keys["clique"] = 9.into();
    keys
}

#[test]
fn the_fabric_is_read_in_each_version_of_the_call() {
    let (machine, server) = (nvidia_machine(7), Server::start());
    let answers = [
        json!({"state": 0}),
        json!({"state": 2}),
        json!({"state": 3, "status": 23}),
        json!({"state": 3, "mask": 0x4aa, "summary": 2}),
        json!({"state": 3, "mask": 0xaa, "summary": 3}),
        json!({"state": 3, "mask": 0xaa}),
        json!({"state": 1, "mask": 0xa9}),
    ];
    for (gpu, keys) in answers.into_iter().enumerate() {
        machine.set(&format!("/nvml/gpus/{gpu}/fabric"), fabric(keys));
    }
    machine.set("/nvml/gpus/6/faults/nvmlDeviceGetGpuFabricInfoV", NOT_SUPPORTED);
    let _agent = RunningAgent::start(&machine, &server, &[]);
    let gpus = server.wait_for_states(&[GpuState::Ok; 7]).gpus;
    let fabrics = gpus
        .into_iter()
        .map(|gpu| gpu.fabric.map(|it| (it.state(), it.error, it.health(), it.problems)));
    assert_eq!(
        Vec::from_iter(fabrics),
        [
            None,
            Some((FabricState::InProgress, None, Health::Unspecified, vec![])),
            Some((FabricState::Failed, Some(23), Health::Unspecified, vec![])),
            Some((FabricState::Ready, None, Health::Critical, vec!["no_partition".to_owned()])),
            Some((FabricState::Ready, None, Health::Warning, vec![])),
            Some((FabricState::Ready, None, Health::Ok, vec![])),
            Some((FabricState::NotStarted, None, Health::Unspecified, vec![])),
        ]
    );
}

#[test]
fn a_new_fabric_state_or_compute_mode_does_not_wait_for_the_slow_reads() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.set("/nvml/gpus/0/fabric", fabric(json!({"state": 2})));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_states(&[GpuState::Ok]);
    machine.set("/nvml/gpus/0/energy", 424_242);
    machine.set("/nvml/gpus/0/fabric/state", 3);
    server.wait_for_inventory(|all| {
        all.gpus[0].fabric.as_ref().unwrap().state() == FabricState::Ready
    });
    machine.set("/nvml/gpus/0/compute_mode", 2);
    server.wait_for_inventory(|all| all.gpus[0].compute_mode() == ComputeMode::Prohibited);
    // Only a slow read would bring the new energy.
    let has_new_energy = |got: &Received| {
        got.messages
            .iter()
            .flat_map(|(_, it)| &it.tick)
            .any(|tick| Cells::from_tick(tick).unwrap().values.contains(&424_242))
    };
    assert!(!server.inspect(has_new_energy));
}

#[test]
fn modes_the_licence_and_spare_memory_are_facts() {
    let machine = nvidia_machine(3);
    let keys = [
        json!({"sram_threshold_exceeded": false, "exhausted_banks": 0, "repair_pending": [0, 0], "virtualization_mode": 1, "licensed": false}),
        json!({"sram_threshold_exceeded": true, "exhausted_banks": 2, "repair_pending": [0, 1], "compute_mode": 3, "persistence_mode": false, "virtualization_mode": 2, "licensed": true}),
        json!({"virtualization_mode": 2, "licensed": false, "architecture": 13, "faults": {"nvmlDeviceGetSramEccErrorStatus": NO_PERMISSION}}),
    ];
    for (gpu, keys) in keys.iter().enumerate() {
        for (key, value) in keys.as_object().unwrap() {
            machine.set(&format!("/nvml/gpus/{gpu}/{key}"), value.clone());
        }
    }
    let found = scan(&machine);
    for (field, expected) in [
        ("sram_threshold_exceeded", json!([false, true, null])),
        ("exhausted_banks", json!([0, 2, null])),
        ("remap_pending", json!([false, true, false])),
        ("compute_mode", json!(["default", "exclusive", "default"])),
        ("persistence_mode", json!([true, false, true])),
        ("licensed", json!([null, true, false])),
        ("architecture", json!(["Hopper", "Hopper", "Rubin"])),
        ("memory_reserved", json!(vec![480 << 20; 3])),
    ] {
        assert_eq!(found.each(field), expected, "{field}");
    }
    assert_eq!(found.0["node"]["unreadable"], json!(["nvml sram_threshold_exceeded"]));
}

#[test]
fn only_a_real_error_makes_a_sensor_fail_and_errors_from_all_make_the_gpu_unresponsive() {
    let machine = nvidia_machine(5);
    let sensors = ["UtilizationRates", "Temperature", "PowerUsage", "ClockInfo"];
    for (gpu, error, count) in
        [(0, UNKNOWN_ERROR, 4), (1, NOT_SUPPORTED, 4), (2, NO_PERMISSION, 4), (3, UNKNOWN_ERROR, 2)]
    {
        for sensor in &sensors[..count] {
            machine.set(&format!("/nvml/gpus/{gpu}/faults/nvmlDeviceGet{sensor}"), error);
        }
    }
    machine.set("/nvml/gpus/4/util", u32::MAX);
    machine.set("/nvml/gpus/4/temp", 511);
    let found = scan(&machine);
    assert_eq!(found.each("state"), json!(["unresponsive", "ok", "ok", "ok", "ok"]));
    assert_eq!(found.each("failing_sensors"), json!([null, [], [], ["util", "temp"], []]));
    assert_has(&found.0["gpus"][4], json!({"util": null, "temp": null, "power": 70.0}));
}
