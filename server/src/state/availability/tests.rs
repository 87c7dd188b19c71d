use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{Obstacle::*, *};

use crate::{
    ops::{cordons, leases, retirement},
    placement,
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
fn use_that_no_listed_process_explains_means_busy() {
    let drawing = |name, mebibytes: u64| Process {
        compute: false,
        memory_bytes: Some(mebibytes << 20),
        ..process(name)
    };
    for (mebibytes, util, processes, is_busy) in [
        (78 << 10, 0, vec![], true),
        (0, 78, vec![], true),
        (400, 3, vec![], false),
        (78 << 10, 0, vec![drawing("Xorg", 4)], true),
        (78 << 10, 0, vec![Process { memory_bytes: None, ..drawing("Xorg", 0) }], true),
        (700, 100, vec![drawing("Xorg", 4)], true),
        (2000, 40, vec![drawing("Xorg", 1300), drawing("firefox", 600)], false),
        (20_000, 90, vec![drawing("llama-server", 20_000)], true),
    ] {
        // The list is empty, or refused or unsupported.
        for count in [Some(processes.len() as i64), None] {
            let obstacles = after(|agent| {
                agent.set(&address(0), Metric::MemoryUsed, mebibytes << 20);
                agent.set(&address(0), Metric::Util, util);
                agent.readings[Metric::ProcessCount] = count;
                agent.status.processes = processes.clone();
            });
            assert_eq!(obstacles[0] == [Busy], is_busy, "{mebibytes} {util} {count:?}");
        }
    }
}

#[test]
fn without_a_list_a_gpu_is_free_again_when_its_memory_is_but_not_while_the_list_fails() {
    let (mut fixture, mut agent) = joined();
    let failing = Metric::ProcessCount.sensor_bit();
    for (bytes, failing, expected) in
        [(1 << 30, 0, vec![Busy]), (0, failing, vec![Busy]), (0, 0, vec![])]
    {
        agent.readings =
            [(Metric::MemoryUsed, bytes), (Metric::FailingSensors, failing)].into_iter().collect();
        fixture.hear(&mut agent);
        assert_eq!(obstacles(&mut fixture)[0], expected);
    }
}

#[test]
fn mig_devices_are_offered_only_if_they_are_known_to_be_free() {
    let (mut fixture, mut agent) = joined();
    let mut offered = |agent: &mut Agent, count| {
        fixture.hear(agent);
        let demand =
            Demand { gpus_per_node: count, mig_profile: "3g.40gb".into(), ..Demand::default() };
        placement::place(&fixture.fleet, &demand, &Default::default(), fixture.now_ms).is_ok()
    };
    split(&mut agent.gpus[0], &[1, 2]);
    assert!(offered(&mut agent, 2));
    agent.set(&address(0), Metric::MemoryUsed, 30 << 30);
    agent.set(&format!("{}/1", address(0)), Metric::MemoryUsed, 30 << 30);
    assert!(!offered(&mut agent, 2) && offered(&mut agent, 1));
    agent.readings[Metric::ProcessCount] = None;
    assert!(!offered(&mut agent, 1));
}

#[test]
fn only_the_prohibited_compute_mode_is_an_obstacle() {
    let with = |mode| after(|agent| agent.gpus[0].set_compute_mode(mode)).remove(0);
    assert_eq!(
        [ComputeMode::Prohibited, ComputeMode::Exclusive].map(with),
        [vec![Prohibited], vec![]]
    );
}
