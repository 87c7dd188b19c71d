//! GPUs that are unlike the others, and differences that are normal.

use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{MemoryRepair, PowerLimits};

use super::NOTHING;
use crate::{
    query::{Reporter, Selected},
    testing::{Agent, Cluster, address},
};

/// Utilisation, watts, temperature and clock.
type State = [i64; 4];
const IDLE: State = [0, 60, 33, 345];
const WORKING: State = [100, 380, 72, 1900];

fn set(agent: &mut Agent, bus: u8, [util, watts, temp, clock]: State) {
    use Metric::*;
    for (metric, value) in [(Util, util), (Power, watts * 1000), (Temp, temp), (SmClock, clock)] {
        agent.set(&address(bus), metric, value);
    }
}

fn cap(agent: &mut Agent, at: usize, watts: u32) {
    let (enforced_mw, default_mw) = (Some(watts * 1000), Some(400_000));
    agent.gpus[at].power_limits =
        Some(PowerLimits { enforced_mw, default_mw, ..Default::default() });
}

fn set_ecc(agent: &mut Agent, at: usize, is_on: bool) {
    agent.gpus[at].memory_repair =
        Some(MemoryRepair { ecc_enabled: Some(is_on), ..Default::default() });
}

fn fleet(nodes: usize, gpus: u8, state: State) -> Cluster {
    let mut cluster = Cluster::new(nodes, gpus);
    for agent in &mut cluster.agents {
        for bus in 0..gpus {
            set(agent, bus, state);
            cap(agent, bus.into(), 400);
            set_ecc(agent, bus.into(), true);
        }
    }
    assert_eq!(cluster.settle(), NOTHING);
    cluster
}

/// The findings that open within ten minutes.
fn opened(cluster: &mut Cluster) -> Vec<String> {
    cluster.run(10 * MINUTE);
    let events = std::mem::take(&mut cluster.fixture.events);
    let findings = events.into_iter().filter_map(|event| event.finding);
    findings.map(|it| format!("{} {}: {}", it.node, it.rule, it.evidence)).collect()
}

#[test]
fn a_setting_is_held_against_the_peers_or_else_the_board() {
    for (nodes, gpus, others) in
        [(1, 4, "its board's other GPUs"), (7, 4, "its peers"), (28, 1, "its peers")]
    {
        let mut cluster = fleet(nodes, gpus, IDLE);
        cap(&mut cluster.agents[0], 0, 200);
        set_ecc(&mut cluster.agents[0], 0, false);
        let expected = [
            format!("n0 power_limit_differs: {others} have 400 W"),
            format!("n0 ecc_differs: {others} have it on"),
        ];
        assert_eq!(opened(&mut cluster), expected);
    }
}

#[test]
fn a_setting_that_many_share_or_that_nothing_outvotes_is_normal() {
    // The nodes, their GPUs, how many of each are changed, and to which limit.
    for (nodes, gpus, changed_nodes, changed_gpus, watts) in [
        (1, 4, 1, 4, 200),
        (1, 4, 1, 2, 200),
        (1, 2, 1, 1, 200),
        (30, 4, 5, 4, 200),
        (6, 4, 6, 1, 200),
        (6, 4, 1, 1, 390),
    ] {
        let mut cluster = fleet(nodes, gpus, IDLE);
        for agent in &mut cluster.agents[..changed_nodes] {
            for at in 0..changed_gpus {
                cap(agent, at, watts);
                set_ecc(agent, at, watts != 200);
            }
        }
        assert_eq!(cluster.tick(), NOTHING, "{nodes} {gpus} {changed_nodes} {changed_gpus}");
    }
}

#[test]
fn a_hot_gpu_is_found_at_any_load() {
    for (nodes, gpus, others, own) in [
        (1, 4, IDLE, [0, 75, 94, 345]),
        (1, 4, WORKING, [0, 75, 94, 345]),
        (1, 8, WORKING, [100, 380, 95, 1900]),
        (8, 1, IDLE, [0, 75, 94, 345]),
    ] {
        let mut cluster = fleet(nodes, gpus, others);
        set(&mut cluster.agents[0], 0, own);
        assert_eq!(cluster.run(5 * MINUTE), ["n0 runs_hot"], "{others:?} {own:?}");
        set(&mut cluster.agents[0], 0, others);
        assert_eq!(cluster.run(5 * MINUTE), NOTHING);
    }
}

#[test]
fn heat_from_work_or_from_the_airflow_is_normal() {
    let hard_work = [100, 400, 84, 1500];
    let mut cluster = fleet(6, 8, IDLE);
    set(&mut cluster.agents[0], 0, hard_work);
    assert_eq!(opened(&mut cluster), NOTHING);

    // The job ends, and the heat sink takes a minute to cool.
    for temp in [80, 74, 68, 62, 56, 50, 44] {
        set(&mut cluster.agents[0], 0, [0, 70, temp, 345]);
        cluster.tick();
    }
    assert_eq!(opened(&mut cluster), NOTHING);

    // The rear half of each board is in the air of the front half.
    for agent in &mut cluster.agents {
        (0..8).for_each(|bus| set(agent, bus, [100, 400, if bus < 4 { 58 } else { 83 }, 1500]));
    }
    assert_eq!(opened(&mut cluster), NOTHING);
}

#[test]
fn a_slow_clock_counts_only_with_work_to_do_and_power_to_spare() {
    for (own, expected) in [
        ([100, 150, 50, 800], &["n0 runs_slow"][..]),
        ([100, 398, 75, 1300], &[]),
        ([40, 150, 50, 800], &[]),
        ([100, 300, 70, 1700], &[]),
    ] {
        let mut cluster = fleet(1, 4, WORKING);
        set(&mut cluster.agents[0], 0, own);
        assert_eq!(cluster.run(5 * MINUTE), expected, "{own:?}");
    }
}

#[test]
fn the_report_ranks_them_and_those_that_are_halfway() {
    let mut cluster = fleet(1, 8, WORKING);
    cluster.agents[0].readings[Metric::EccCorrected] = Some(0);
    cluster.tick();
    let agent = &mut cluster.agents[0];
    cap(agent, 0, 200);
    set(agent, 1, [100, 380, 85, 1900]);
    set(agent, 2, [100, 380, 76, 1900]);
    agent.set(&address(3), Metric::EccCorrected, 900_000);
    cluster.run(20 * MINUTE);

    let (fleet, now_ms) = (&cluster.fixture.fleet, cluster.fixture.now_ms);
    let selected =
        Selected::resolve(fleet, &Default::default(), Default::default(), now_ms).unwrap();
    let table = Reporter::new(fleet, &selected, &[], now_ms).unwrap().outliers();
    let line = |row: &Vec<_>| Vec::from_iter(row[3..8].iter().map(ToString::to_string)).join(" ");
    assert_eq!(
        Vec::from_iter(table.rows.iter().map(line)),
        [
            "S-0.3 ecc_corrected 900000 0 board",
            "S-0.0 power_limit 200 400 board",
            "S-0.1 temp 85 72 board"
        ]
    );
}
