//! Silence ends no finding.

use gpuinv_model::Metric;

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
