use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{Obstacle::*, *};

use crate::{
    fleet::testing::*,
    orders::{cordons, leases, retirement},
    policy::Policy,
};

fn joined() -> (Bench, Agent) {
    let (mut bench, mut agent) = (Bench::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    agent.readings[Metric::ProcessCount] = Some(0);
    bench.hear(&mut agent);
    assert_eq!(obstacles(&mut bench), [[], []]);
    (bench, agent)
}

/// Of each GPU, as a client gets them.
fn obstacles(bench: &mut Bench) -> Vec<Vec<Obstacle>> {
    bench.findings();
    let node = bench.fleet.view("n", bench.now_ms).unwrap();
    let of_gpu = |slot| {
        let gpu = node.gpu_message(slot);
        assert_eq!(gpu.available, gpu.obstacles.is_empty());
        gpu.obstacles().collect()
    };
    node.slots().map(of_gpu).collect()
}

fn after(change: impl FnOnce(&mut Agent)) -> Vec<Vec<Obstacle>> {
    let (mut bench, mut agent) = joined();
    change(&mut agent);
    bench.hear(&mut agent);
    obstacles(&mut bench)
}

fn process(name: &str) -> Process {
    Process { slot: address(0), name: Some(name.into()), compute: true, ..Process::default() }
}

#[test]
fn what_a_node_reports_stands_in_the_way_of_that_gpu_alone() {
    let first = |obstacles: &[Obstacle]| [obstacles.to_vec(), Vec::new()];
    assert_eq!(after(|agent| agent.gpus[0].set_state(GpuState::Passthrough)), first(&[NotOk]));
    assert_eq!(after(|agent| drop(agent.gpus.remove(0))), first(&[NotOk, Unhealthy]));
    assert_eq!(after(|agent| agent.log_xid(0, 79, START_MS + 1500)), first(&[Unhealthy]));
    assert_eq!(after(|agent| agent.gpus[0].mig_enabled = Some(true)), first(&[Split]));
    assert_eq!(after(|agent| agent.status.processes.push(process("python"))), first(&[Busy]));
    assert_eq!(after(|agent| agent.node.paused = true), [[Paused], [Paused]]);
}

#[test]
fn a_warning_is_no_obstacle() {
    let (mut bench, mut agent) = joined();
    agent.gpus[0].memory_repair =
        Some(MemoryRepair { remap_pending: Some(true), ..MemoryRepair::default() });
    bench.hear(&mut agent);
    assert_eq!(bench.findings().len(), 1);
    assert_eq!(obstacles(&mut bench), [[], []]);
}

#[test]
fn a_silent_node_has_nothing_available_until_it_ticks() {
    let (mut bench, mut agent) = joined();
    bench.wait(MINUTE);
    assert!(obstacles(&mut bench).iter().all(|obstacles| obstacles.contains(&Stale)));
    bench.hear(&mut agent);
    assert_eq!(obstacles(&mut bench), [[], []]);
}

#[test]
fn orders_stand_in_the_way() {
    let (mut bench, _) = joined();
    let selection = targets(&["n/0"]);
    let cordon = CordonRequest {
        selection: selection.clone(),
        reason: "fan".into(),
        ..CordonRequest::default()
    };
    let claim = AcquireLeaseRequest {
        targets: vec!["n/0".into()],
        ttl_ms: MINUTE,
        ..AcquireLeaseRequest::default()
    };
    bench.change(|draft| cordons::cordon(draft, cordon)).unwrap();
    bench.change(|draft| leases::acquire(draft, claim)).unwrap();
    bench
        .change(|draft| {
            retirement::retire(draft, RetireRequest { selection, ..RetireRequest::default() })
        })
        .unwrap();
    assert_eq!(obstacles(&mut bench), [vec![Cordoned, Leased, Retired], vec![]]);
}

#[test]
fn a_desktop_does_not_make_a_gpu_busy() {
    let drawing = Process { compute: false, ..process("firefox") };
    let desktop = vec![process("Xorg"), process("gnome-remote-de"), drawing];
    assert_eq!(after(|agent| agent.status.processes = desktop), [[], []]);
}

#[test]
fn an_operator_names_more_processes_that_do_not_count() {
    let names = ["nvidia-cuda-mps-server", " /usr/bin/nv-hostengine"];
    let policy = Policy { ignored_processes: names.map(String::from).into(), ..Policy::default() };
    let occupies = |name| policy.occupies(&process(name));
    assert_eq!(["nvidia-cuda-mps", "nv-hostengine", "nv-host"].map(occupies), [false, false, true]);
    assert!(policy.occupies(&Process { name: None, ..process("") }));
}

#[test]
fn a_gpu_is_free_only_once_its_driver_says_so() {
    let (mut bench, mut agent) = joined();
    agent.status.processes.push(process("python"));
    bench.hear(&mut agent);
    agent.status.processes.clear();
    for (count, expected) in [(None, vec![Busy]), (Some(0), vec![])] {
        agent.readings[Metric::ProcessCount] = count;
        bench.hear(&mut agent);
        assert_eq!(obstacles(&mut bench)[0], expected);
    }
}

#[test]
fn without_nvml_a_gibibyte_in_use_means_busy() {
    let (mut bench, mut agent) = joined();
    agent.gpus[0].vendor = Some("amd".into());
    for (bytes, expected) in [(1 << 30, vec![Busy]), (300 << 20, vec![])] {
        agent.readings[Metric::MemoryUsed] = Some(bytes);
        bench.hear(&mut agent);
        assert_eq!(obstacles(&mut bench), [expected, vec![]]);
    }
}
