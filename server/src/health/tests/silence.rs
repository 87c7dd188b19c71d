//! Silence ends no finding.

use gpuinv_model::Metric;
use gpuinv_proto::v1::{
    ComputeMode, Fabric, FabricState, GpuFacts, MemoryRepair, Source, SourceReport, SourceStatus,
};

use super::NOTHING;
use crate::testing::{Cluster, bare_gpu};

#[test]
fn a_request_for_a_reset_outlasts_a_driver_that_stops_answering() {
    let mut cluster = Cluster::new(1, 1);
    cluster.agents[0].gpus[0].recovery_action = Some("reset".into());
    assert_eq!(cluster.tick(), ["n0 recovery_needed"]);
    let mut working = std::mem::replace(&mut cluster.agents[0].gpus[0], bare_gpu(0));
    for _ in 0..2 {
        assert_eq!(cluster.settle(), ["n0 gpu_unresponsive", "n0 recovery_needed"]);
        cluster.reboot(0);
    }
    cluster.agents[0].gpus[0] = working.clone();
    cluster.tick();
    // The driver answers, but not this question.
    cluster.agents[0].gpus[0].recovery_action = None;
    assert_eq!(cluster.settle(), ["n0 recovery_needed"]);
    working.recovery_action = Some("none".into());
    cluster.agents[0].gpus[0] = working;
    assert_eq!(cluster.settle(), NOTHING);
}

#[test]
fn heat_outlasts_a_silent_driver_and_a_pause() {
    let mut cluster = Cluster::new(1, 1);
    cluster.agents[0].readings[Metric::Throttle] = Some(0x20);
    assert_eq!(cluster.settle(), ["n0 thermal_slowdown"]);
    cluster.agents[0].readings = Default::default();
    cluster.agents[0].node.paused = true;
    assert_eq!(cluster.settle(), ["n0 thermal_slowdown"]);
    cluster.agents[0].node.paused = false;
    cluster.agents[0].gpus[0] = bare_gpu(0);
    assert_eq!(cluster.settle(), ["n0 gpu_unresponsive", "n0 thermal_slowdown"]);
}

#[test]
fn a_fault_outlasts_the_one_call_that_told_of_it() {
    type Case = (fn(&mut GpuFacts), &'static str, bool);
    let cases: [Case; 4] = [
        (
            |gpu| {
                gpu.fabric = Some(Fabric { state: FabricState::Failed.into(), ..Fabric::default() })
            },
            "unhealthy fabric",
            false,
        ),
        (|gpu| gpu.set_compute_mode(ComputeMode::Prohibited), "prohibited", false),
        (
            |gpu| gpu.memory_repair.get_or_insert_default().remap_failed = Some(true),
            "unhealthy",
            true,
        ),
        (
            |gpu| gpu.memory_repair.get_or_insert_default().sram_threshold_exceeded = Some(true),
            "unhealthy",
            true,
        ),
    ];
    for (fault, obstacles, outlasts_reboot) in cases {
        let mut cluster = Cluster::new(1, 1);
        let memory_repair = Some(MemoryRepair { ecc_enabled: Some(true), ..Default::default() });
        let quiet = GpuFacts { memory_repair, ..cluster.agents[0].gpus[0].clone() };
        fault(&mut cluster.agents[0].gpus[0]);
        cluster.tick();
        cluster.agents[0].gpus[0] = quiet;
        cluster.settle();
        assert_eq!(cluster.obstacles(0), [obstacles]);
        cluster.reboot(0);
        cluster.settle();
        assert_eq!(cluster.obstacles(0) == [obstacles], outlasts_reboot, "{obstacles}");
    }
}

#[test]
fn nvml_is_missed_only_beside_nvidias_driver() {
    let mut cluster = Cluster::new(1, 1);
    let (source, status) = (Source::Nvml.into(), SourceStatus::Absent.into());
    cluster.agents[0].node.sources = vec![SourceReport { source, status, reason: None }];
    cluster.agents[0].gpus[0].kernel_driver = Some("nouveau".into());
    assert_eq!(cluster.settle(), NOTHING);
    cluster.agents[0].gpus[0].kernel_driver = Some("nvidia".into());
    assert_eq!(cluster.settle(), ["n0 source_failing"]);
}
