//! What an NVIDIA GPU and its MIG instances really do, from GPM.

use gpuinv_model::{DeviceClass::MigDevice, Metric};
use serde_json::json;

use crate::support::*;

#[test]
fn a_single_scan_has_the_activity_of_each_gpu_that_has_gpm() {
    let machine = nvidia_machine(3);
    let values = json!({"1": 99.6, "2": 0.84, "3": 14, "5": 94, "10": 17, "20": 200, "21": 210, "60": 600, "61": 610});
    machine.set("/nvml/gpus/0/gpm", values);
    machine.set("/nvml/gpus/0/encoder", json!([12, 1000]));
    machine.set("/nvml/gpus/0/decoder", json!([34, 1000]));
    machine.set("/nvml/gpus/1/gpm", json!({"2": "not a number", "3": 1e300, "5": -7}));
    let found = scan(&machine);
    assert_has(
        &found.0["gpus"][0],
        json!({
            "engine_active": 100, "sm_active": 0.8, "sm_occupancy": 14, "tensor_active": 94,
            "memory_active": 17, "pcie_tx": 200, "pcie_rx": 210, "nvlink_rx": 600, "nvlink_tx": 610,
            "encoder_util": 12, "decoder_util": 34,
        }),
    );
    for other in [1, 2] {
        let unknown =
            json!({"sm_active": null, "sm_occupancy": null, "tensor_active": null, "state": "ok"});
        assert_has(&found.0["gpus"][other], unknown);
    }
}

#[test]
fn activity_is_in_every_tick_however_short_and_is_unknown_while_gpm_fails() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.set("/nvml/gpus/0/gpm", json!({"1": 5, "2": 1}));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::SmActive, &[Some(10)]);
    machine.set("/nvml/gpus/0/gpm", json!({"1": 100, "2": 96.6}));
    server.wait_for_samples(Metric::SmActive, &[Some(966)]);
    for _ in 0..5 {
        server.wait_for_ticks(1);
        let known = |got: &Received| {
            [Metric::Temp, Metric::SmActive, Metric::EngineActive]
                .map(|metric| got.latest(metric).unwrap()[0].is_some())
        };
        // A busy test machine can miss a whole tick.
        assert!(matches!(server.inspect(known), [true, true, true] | [false, false, false]));
    }
    machine.set("/nvml/gpus/0/faults/nvmlGpmSampleGet", UNKNOWN_ERROR);
    server.wait_for_samples(Metric::SmActive, &[None]);
    machine.unset("/nvml/gpus/0/faults");
    server.wait_for_samples(Metric::SmActive, &[Some(966)]);
}

#[test]
fn a_split_gpus_activity_is_that_of_its_instances_by_their_size() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    enable_mig(&machine, 0, &[1, 2]);
    machine.set("/nvml/gpus/0/mig_gpm", json!({"1": {"2": 100}, "2": {"2": 50}}));
    for (device, sm_count) in [66, 33].into_iter().enumerate() {
        machine.set(&format!("/nvml/gpus/0/mig_devices/{device}/sm_count"), sm_count);
    }
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::SmActive, &[Some(625)]);
}

#[test]
fn each_mig_instance_has_its_own_samples_and_a_new_one_changes_the_layout() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    enable_mig(&machine, 0, &[5, 2, 2]);
    machine.set("/nvml/gpus/0/mig_gpm", json!({"2": {"2": 20}, "5": {"2": 50}, "9": {"2": 90}}));
    for (device, used) in [500, 200, 200].into_iter().enumerate() {
        machine.set(&format!("/nvml/gpus/0/mig_devices/{device}/memory_used"), used);
    }
    machine.set("/nvml/gpus/0/processes", json!([{"pid": 40, "gpu_instance": 5}]));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples_in(MigDevice, Metric::SmActive, &[Some(200), Some(500)]);
    server.wait_for_samples_in(MigDevice, Metric::MemoryUsed, &[Some(200), Some(500)]);
    server.wait_for_samples_in(MigDevice, Metric::ProcessCount, &[Some(0), Some(1)]);

    let layout = server.wait_for_inventory(|_| true).layout;
    enable_mig(&machine, 0, &[5, 9]);
    server.wait_for_samples_in(MigDevice, Metric::SmActive, &[Some(500), Some(900)]);
    assert_ne!(server.wait_for_inventory(|_| true).layout, layout);
}
