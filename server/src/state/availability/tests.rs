use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{Obstacle::*, *};

use crate::{
    ops::{cordons, leases, retirement},
    policy::Policy,
    testing::*,
};

fn joined() -> (Fixture, Agent) {
    let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(0, "a"), gpu(1, "b")]));
    agent.readings[Metric::ProcessCount] = Some(0);
    fixture.hear(&mut agent);
    assert_eq!(obstacles(&mut fixture), [[], []]);
    (fixture, agent)
}

/// The obstacles of each GPU, as a client gets them.
fn obstacles(fixture: &mut Fixture) -> Vec<Vec<Obstacle>> {
    fixture.findings();
    let node = fixture.fleet.view("n", fixture.now_ms).unwrap();
    let of_gpu = |slot| {
        let gpu = node.gpu_message(slot);
        assert_eq!(gpu.available, gpu.obstacles.is_empty());
        gpu.obstacles().collect()
    };
    node.slots().map(of_gpu).collect()
}

fn after(change: impl FnOnce(&mut Agent)) -> Vec<Vec<Obstacle>> {
    let (mut fixture, mut agent) = joined();
    change(&mut agent);
    fixture.hear(&mut agent);
    obstacles(&mut fixture)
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
    let (mut fixture, mut agent) = joined();
    agent.gpus[0].memory_repair =
        Some(MemoryRepair { remap_pending: Some(true), ..MemoryRepair::default() });
    fixture.hear(&mut agent);
    assert_eq!(fixture.findings().len(), 1);
    assert_eq!(obstacles(&mut fixture), [[], []]);
}

#[test]
fn a_silent_node_has_nothing_available_until_it_ticks() {
    let (mut fixture, mut agent) = joined();
    fixture.wait(MINUTE);
    assert!(obstacles(&mut fixture).iter().all(|obstacles| obstacles.contains(&Stale)));
    fixture.hear(&mut agent);
    assert_eq!(obstacles(&mut fixture), [[], []]);
}

#[test]
fn orders_stand_in_the_way() {
    let (mut fixture, _) = joined();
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
    fixture.change(|draft| cordons::cordon(draft, cordon)).unwrap();
    fixture.change(|draft| leases::acquire(draft, claim)).unwrap();
    fixture
        .change(|draft| {
            retirement::retire(draft, RetireRequest { selection, ..RetireRequest::default() })
        })
        .unwrap();
    assert_eq!(obstacles(&mut fixture), [vec![Cordoned, Leased, Retired], vec![]]);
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
    let (mut fixture, mut agent) = joined();
    agent.status.processes.push(process("python"));
    fixture.hear(&mut agent);
    agent.status.processes.clear();
    for (count, expected) in [(None, vec![Busy]), (Some(0), vec![])] {
        agent.readings[Metric::ProcessCount] = count;
        fixture.hear(&mut agent);
        assert_eq!(obstacles(&mut fixture)[0], expected);
    }
}

#[test]
fn without_nvml_a_gibibyte_in_use_means_busy() {
    let (mut fixture, mut agent) = joined();
    agent.gpus[0].vendor = Some("amd".into());
    for (bytes, expected) in [(1 << 30, vec![Busy]), (300 << 20, vec![])] {
        agent.readings[Metric::MemoryUsed] = Some(bytes);
        fixture.hear(&mut agent);
        assert_eq!(obstacles(&mut fixture), [expected, vec![]]);
    }
}
