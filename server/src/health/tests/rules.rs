//! Each rule opens a finding, and closes it when the cause is gone.

use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{GpuState, Health, MemoryRepair, Source, SourceReport, SourceStatus};

use super::{NOTHING, set_driver, set_link, set_nvlinks};
use crate::{
    health::check_names,
    testing::{Agent, Cluster, bare_gpu, gpu},
};

/// Resets a node to one healthy GPU.
fn make_healthy(agent: &mut Agent) {
    agent.gpus = vec![gpu(0, &agent.name)];
    agent.gpus[0].vbios = Some("96.00.99".into());
    (agent.node.sources, agent.status) = Default::default();
    agent.readings[Metric::Throttle] = Some(0);
    agent.gpus[0].recovery_action = Some("none".into());
    agent.gpus[0].licensed = Some(true);
    // Some repairs, far from the limits.
    *repair(agent) = MemoryRepair {
        remapped_uncorrectable: Some(8),
        retired_pages: Some(12),
        remap_pending: Some(false),
        retirement_pending: Some(false),
        remap_failed: Some(false),
        sram_threshold_exceeded: Some(false),
        exhausted_banks: Some(0),
        ..MemoryRepair::default()
    };
    agent.readings[Metric::FailingSensors] = Some(0);
    agent.readings[Metric::EccUncorrected] = Some(0);
    set_link(agent, 90, 4, 16);
    set_nvlinks(agent, 12);
}

fn healthy_cluster() -> Cluster {
    let mut cluster = Cluster::new(6, 1);
    cluster.agents.iter_mut().for_each(make_healthy);
    cluster
}

fn repair(agent: &mut Agent) -> &mut MemoryRepair {
    agent.gpus[0].memory_repair.get_or_insert_default()
}

fn fail_opencl(agent: &mut Agent) {
    let (source, status) = (Source::Opencl.into(), SourceStatus::TimedOut.into());
    agent.node.sources = vec![SourceReport { source, status, reason: Some("it hung".into()) }];
}

type Case = (&'static str, Health, &'static str, fn(&mut Agent));

/// The rule, its severity, some words of its evidence, and its cause.
const CASES: &[Case] = {
    use Health::{Critical, Warning};
    &[
        ("gpu_missing", Critical, "it was here", |agent| agent.gpus.clear()),
        ("gpu_unresponsive", Critical, "NVML lacks it", |agent| {
            agent.gpus[0] = bare_gpu(0);
            agent.gpus[0].state_reason = Some("NVML lacks it".into());
        }),
        ("gpu_no_driver", Critical, "it has had one", |agent| {
            agent.gpus[0] = bare_gpu(0);
            (agent.gpus[0].state, agent.gpus[0].kernel_driver) = (GpuState::NoDriver.into(), None);
        }),
        ("source_failing", Warning, "it hung", fail_opencl),
        ("clock_skew", Warning, "7m behind", |agent| agent.status.clock_skew_s = Some(-420)),
        ("spool_failing", Warning, "full", |agent| {
            agent.status.spool_problem = Some("full".into())
        }),
        ("driver_differs", Warning, "peers run 550.90", |agent| set_driver(agent, "535.1")),
        ("vbios_differs", Warning, "96.00.99", |agent| agent.gpus[0].vbios = Some("90".into())),
        ("pcie_narrow", Warning, "has had x16", |agent| set_link(agent, 0, 4, 8)),
        ("pcie_slow", Warning, "has had Gen4", |agent| set_link(agent, 90, 3, 16)),
        ("links_down", Warning, "has had 12", |agent| set_nvlinks(agent, 11)),
        ("ecc_uncorrected", Critical, "2 since", |agent| {
            agent.readings[Metric::EccUncorrected] = Some(2)
        }),
        ("remap_pending", Warning, "row remap", |agent| repair(agent).remap_pending = Some(true)),
        ("remap_pending", Warning, "page", |agent| repair(agent).retirement_pending = Some(true)),
        ("remap_failed", Critical, "failure flag", |agent| repair(agent).remap_failed = Some(true)),
        ("spare_memory_low", Warning, "1 bank", |agent| repair(agent).exhausted_banks = Some(1)),
        ("spare_memory_low", Warning, "500 rows", |agent| {
            repair(agent).remapped_uncorrectable = Some(500)
        }),
        ("spare_memory_low", Warning, "60 pages", |agent| repair(agent).retired_pages = Some(60)),
        ("sram_worn", Critical, "threshold", |agent| {
            repair(agent).sram_threshold_exceeded = Some(true)
        }),
        ("unlicensed", Warning, "the driver", |agent| agent.gpus[0].licensed = Some(false)),
        ("sensors_failing", Warning, "no reading of: power", |agent| {
            agent.readings[Metric::FailingSensors] = Some(Metric::Power.sensor_bit())
        }),
        ("recovery_needed", Critical, "recovery action", |agent| {
            agent.gpus[0].recovery_action = Some("gpu_reset".into())
        }),
        ("thermal_slowdown", Warning, "a minute", |agent| {
            agent.readings[Metric::Throttle] = Some(0x48)
        }),
        ("hardware_slowdown", Warning, "power brake", |agent| {
            agent.readings[Metric::Throttle] = Some(0x88)
        }),
    ]
};

#[test]
fn each_fault_opens_one_finding_that_closes_when_it_is_mended() {
    for &(rule, severity, evidence, cause) in CASES {
        let mut cluster = healthy_cluster();
        assert_eq!(cluster.settle(), NOTHING);
        let before_ms = cluster.fixture.now_ms;
        cause(&mut cluster.agents[0]);
        assert_eq!(cluster.settle(), [format!("n0 {rule}")]);
        let finding = cluster.findings()[0];
        assert_eq!(
            (finding.severity(), finding.since_ms),
            (severity, before_ms + 10_000),
            "{rule}"
        );
        assert!(finding.evidence.contains(evidence) && !finding.action.is_empty(), "{finding:?}");

        make_healthy(&mut cluster.agents[0]);
        assert_eq!(cluster.settle(), NOTHING, "{rule}");
        let mut told = cluster.fixture.drain_events();
        told.retain(|kind| kind.starts_with("finding"));
        assert_eq!(told, ["finding_opened", "finding_closed"], "{rule}");
    }
}

#[test]
fn links_that_were_always_poor_are_held_against_the_peers() {
    let mut cluster = healthy_cluster();
    set_link(&mut cluster.agents[0], 90, 3, 8);
    set_nvlinks(&mut cluster.agents[0], 6);
    assert_eq!(cluster.settle(), ["n0 links_down", "n0 pcie_narrow", "n0 pcie_slow"]);
    let evidence = Vec::from_iter(cluster.findings().into_iter().map(|found| &found.evidence));
    assert_eq!(evidence, ["its peers have 12", "its peers have x16", "its peers have Gen4"]);
}

#[test]
fn the_first_generation_under_load_needs_no_peers_and_stays_found_at_rest() {
    let mut cluster = Cluster::new(1, 1);
    set_link(&mut cluster.agents[0], 90, 1, 16);
    assert_eq!(cluster.settle(), ["n0 pcie_slow"]);
    set_link(&mut cluster.agents[0], 0, 1, 16);
    assert_eq!(cluster.settle(), ["n0 pcie_slow"]);
}

#[test]
fn a_gpu_that_never_came_up_is_found_by_counting_the_peers() {
    let mut cluster = Cluster::new(6, 4);
    let lost = cluster.agents[2].gpus.pop();
    assert_eq!(cluster.tick(), ["n2 few_gpus"]);
    assert_eq!(cluster.findings()[0].summary, "has 3 GPUs of 4");
    cluster.agents[2].gpus.extend(lost);
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn a_gpu_stays_missing_across_a_reboot_and_is_not_counted_twice() {
    let mut cluster = Cluster::joined(6, 2);
    cluster.agents[0].gpus.pop();
    cluster.agents[0].node.boot_id = Some("second".into());
    assert_eq!(cluster.settle(), ["n0 gpu_missing"]);
}

#[test]
fn a_gpu_that_is_gone_is_no_longer_hot() {
    let mut cluster = Cluster::new(1, 1);
    cluster.agents[0].readings[Metric::Throttle] = Some(0x20);
    assert_eq!(cluster.settle(), ["n0 thermal_slowdown"]);
    cluster.agents[0].gpus.clear();
    assert_eq!(cluster.tick(), ["n0 gpu_missing"]);
}

#[test]
fn a_silent_node_is_stale_and_keeps_its_findings_until_it_speaks() {
    let mut cluster = Cluster::joined(2, 1);
    cluster.agents[1].status.clock_skew_s = Some(99);
    cluster.tick();
    let mut silent = cluster.agents.pop().unwrap();
    assert_eq!(cluster.run(MINUTE), ["n1 clock_skew", "n1 node_stale"]);
    silent.status.clock_skew_s = Some(0);
    cluster.agents.push(silent);
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn one_card_in_two_living_nodes_is_a_finding_on_both() {
    let mut cluster = Cluster::joined(2, 1);
    cluster.agents[1].gpus.push(gpu(1, "0.0"));
    assert_eq!(cluster.settle(), ["n0 gpu_duplicate", "n1 gpu_duplicate"]);
    cluster.agents[1].gpus.pop();
    assert_eq!(cluster.settle(), NOTHING);
}

#[test]
fn a_misspelt_rule_gets_a_suggestion_or_the_list() {
    let complaint = |name: &str| check_names(&Default::default(), &[name.to_owned()]).unwrap_err();
    assert!(complaint("gpu_mising").ends_with("did you mean 'gpu_missing'?"));
    assert!(complaint("weather").contains("thermal_slowdown, hardware_slowdown"));
}

#[test]
fn a_licence_may_take_a_moment_after_a_boot_and_must_not_take_long() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.reboot(0);
    cluster.agents[0].gpus[0].licensed = Some(false);
    assert_eq!(cluster.run(MINUTE), NOTHING);
    assert_eq!(cluster.settle(), ["n0 unlicensed"]);
    assert_eq!(cluster.obstacles(0), [""]);
    cluster.run(20 * MINUTE);
    assert_eq!(cluster.obstacles(0), ["unhealthy"]);
    cluster.agents[0].gpus[0].persistence_mode = Some(true);
    cluster.tick();
    assert_eq!(cluster.obstacles(0), ["unhealthy"]);
}

#[test]
fn a_kernel_drivers_sensor_fails_only_if_it_has_worked() {
    let mut cluster = Cluster::new(1, 1);
    let (util, temp) = (Metric::Util.sensor_bit(), Metric::Temp.sensor_bit());
    cluster.agents[0].gpus[0].vendor = Some("amd".into());
    cluster.agents[0].readings[Metric::FailingSensors] = Some(util);
    assert_eq!(cluster.settle(), NOTHING);
    cluster.agents[0].readings = [(Metric::FailingSensors, util | temp)].into_iter().collect();
    assert_eq!(cluster.tick(), NOTHING);
    assert_eq!(cluster.settle(), ["n0 sensors_failing"]);
    assert_eq!(cluster.findings()[0].evidence, "there is no reading of: temp");
    assert_eq!(cluster.obstacles(0), ["unhealthy"]);
}

#[test]
fn a_finding_and_its_event_name_the_card() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.log_xid(0, 0, 79);
    cluster.tick();
    let node = cluster.fixture.fleet.view("n0", cluster.fixture.now_ms).unwrap();
    let listed = node.finding(&node.state.findings[0]);
    assert_eq!(listed.device().unwrap(), "n0/0000:00:00.0, H100, serial S-0.0");
    assert_eq!(cluster.fixture.events.last().unwrap().finding, Some(listed));
}

#[test]
fn sensors_are_critical_if_none_works_or_none_shows_use() {
    use Metric::*;
    let healthy = [(Util, 0), (Temp, 40), (Power, 70_000), (SmClock, 345), (MemoryUsed, 0)];
    for (lost, is_error, obstacle) in [
        (&[Util, Temp, SmClock, MemoryUsed][..], true, "unhealthy"),
        (&[Util, Temp, Power, SmClock], false, "unhealthy"),
        (&[Util, Temp], true, ""),
        (&[Temp], false, ""),
    ] {
        let mut cluster = Cluster::new(1, 1);
        cluster.agents[0].readings = healthy.into_iter().collect();
        cluster.tick();
        let readings = &mut cluster.agents[0].readings;
        lost.iter().for_each(|&metric| readings[metric] = (!is_error).then_some(u32::MAX.into()));
        let errors = lost.iter().filter(|_| is_error).map(|metric| metric.sensor_bit());
        readings[FailingSensors] = Some(errors.sum());
        assert_eq!(cluster.settle(), ["n0 sensors_failing"], "{lost:?}");
        assert_eq!(cluster.obstacles(0), [obstacle], "{lost:?}");
    }
}

#[test]
fn a_board_with_switches_needs_links_once_it_has_started() {
    let mut cluster = Cluster::new(1, 1);
    set_nvlinks(&mut cluster.agents[0], 0);
    assert_eq!(cluster.settle(), NOTHING);
    cluster.agents[0].node.nvswitches = vec!["0000:05:00.0".into()];
    cluster.reboot(0);
    assert_eq!(cluster.run(MINUTE), NOTHING);
    assert_eq!(cluster.settle(), ["n0 links_down"]);
}
