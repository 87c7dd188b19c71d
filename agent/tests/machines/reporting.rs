//! What a running agent sends, and that none of it is lost.

use std::fs;

use gpuinv_drivers::{Machine, PciDevice, nvidia_uuid, wait_until};
use gpuinv_model::Metric;
use gpuinv_proto::v1::GpuState;

use crate::support::*;

#[test]
fn samples_follow_the_gpu_and_an_unchanged_inventory_is_sent_once() {
    let (machine, server) = (nvidia_machine(2), Server::start());
    let agent = RunningAgent::start(&machine, &server, &["--label", "rack=a3"]);
    server.wait_for_samples(Metric::Util, &[Some(0), Some(0)]);
    machine.set("/nvml/gpus/1/util", 97);
    server.wait_for_samples(Metric::Util, &[Some(0), Some(97)]);
    server.wait_for_ticks(3);
    agent.stop();
    server.inspect(|got| {
        assert_eq!(got.nodes, ["n1"]);
        assert_eq!(got.inventory().unwrap().node.as_ref().unwrap().labels["rack"], "a3");
        assert_eq!(got.messages.iter().filter(|(_, each)| each.inventory.is_some()).count(), 1);
    });
    assert_eq!(noted(&machine, "nvml init").len(), 1);
    assert_eq!(noted(&machine, "opencl list libnvidia-opencl.so.1").len(), 1);
    wait_until("the probe to end with the agent", || !machine.device_is_open());
}

#[test]
fn a_node_without_gpus_ticks_and_keeps_its_state_folder_to_itself() {
    let (machine, server) = (Machine::new(), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(3);
    let second = complaint(on_node(&machine, "run").args(["--server", &server.address()]));
    assert_contains(&second, "another agent is using");
}

#[test]
fn gpus_that_come_and_go_are_noticed_by_every_source() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_states(&[GpuState::Ok]);
    machine.add_nvidia_gpu("0000:01:00.0");
    let both =
        server.wait_for_inventory(|all| all.gpus.iter().map(|gpu| gpu.sources.len()).eq([3, 3]));
    assert_eq!(both.gpus[0].uuid(), nvidia_uuid(1));

    machine.set("/nvml/gpus", vec![machine.get("/nvml/gpus/1")]);
    machine.set(NVIDIA_DEVICES, vec![machine.get(&format!("{NVIDIA_DEVICES}/1"))]);
    machine.unplug("0000:10:00.0");
    assert_eq!(server.wait_for_states(&[GpuState::Ok]).gpus[0].uuid(), nvidia_uuid(1));
}

#[test]
fn a_gpu_that_wakes_is_read_by_every_source() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.write_device_file("0000:10:00.0", "power/runtime_status", "suspended");
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_states(&[GpuState::Suspended]);
    server.wait_for_ticks(3);
    assert_eq!(machine.journal(), []);
    machine.write_device_file("0000:10:00.0", "power/runtime_status", "active");
    server.wait_for_inventory(|all| all.gpus[0].sources.len() == 3);
    server.wait_for_samples(Metric::Temp, &[Some(35)]);
}

#[test]
fn another_vendors_gpu_that_dozes_does_not_restart_nvml() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.plug(PciDevice::new("0000:00:02.0", "8086:46a6", 0x0300).driver("i915"));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_states(&[GpuState::Ok, GpuState::Ok]);
    machine.write_device_file("0000:00:02.0", "power/runtime_status", "suspended");
    server.wait_for_states(&[GpuState::Suspended, GpuState::Ok]);
    server.wait_for_ticks(3);
    assert_eq!(noted(&machine, "nvml init").len(), 1);
}

/// The agent notes a fault in this file once the spool has it.
fn log_a_fault_and_wait_until_it_is_spooled(machine: &Machine) {
    machine.log("NVRM: Xid (PCI:0000:10:00): 48, an uncorrectable error");
    let counted = || fs::read_to_string(machine.path("state/faults.json")).unwrap_or_default();
    wait_until("the fault to be spooled", || counted().contains("uncorrectable"));
}

#[track_caller]
fn assert_each_message_came_once(server: &Server, runs: usize) {
    let sequences = server.inspect(Received::sequences);
    assert_eq!(sequences.len(), runs);
    for run in sequences {
        assert_eq!(run, Vec::from_iter(1..=run.len() as u64));
    }
    assert_eq!(server.inspect(Received::faults).len(), 1);
}

#[test]
fn it_reconnects_and_sends_what_the_server_missed() {
    let (machine, mut server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(2);
    server.go_down();
    log_a_fault_and_wait_until_it_is_spooled(&machine);
    machine.set("/nvml/gpus/0/temp", 77);
    server.come_back();
    server.wait_for_samples(Metric::Temp, &[Some(77)]);
    assert_each_message_came_once(&server, 1);
}

#[test]
fn the_spool_outlives_kill_9() {
    let (machine, mut server) = (nvidia_machine(1), Server::start());
    let killed = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(2);
    server.go_down();
    log_a_fault_and_wait_until_it_is_spooled(&machine);
    drop(killed);
    wait_until("the probe to end with the agent", || !machine.device_is_open());

    machine.write("dev/kmsg", "");
    machine.set("/nvml/gpus/0/temp", 77);
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.come_back();
    server.wait_for_samples(Metric::Temp, &[Some(77)]);
    assert_each_message_came_once(&server, 2);
}

#[test]
fn the_spool_outlives_a_want_of_descriptors() {
    let (machine, [mut gone, mut server]) = (nvidia_machine(1), [Server::start(), Server::start()]);
    gone.go_down();
    server.go_down();
    let killed = RunningAgent::start(&machine, &gone, &[]);
    wait_until("the agent to call", || gone.has_caller());
    log_a_fault_and_wait_until_it_is_spooled(&machine);
    drop(killed);

    machine.write("dev/kmsg", "");
    let agent = RunningAgent::start(&machine, &server, &[]);
    let second_segment = machine.path("state/spool/000000000002.spool");
    wait_until("a call and a tick", || server.has_caller() && second_segment.exists());
    agent.without_descriptors(|| {
        server.come_back();
        wait_until("the greeting", || server.inspect(|got| !got.nodes.is_empty()));
        for _ in 0..3 {
            let before = second_segment.metadata().unwrap().len();
            wait_until("a tick", || second_segment.metadata().unwrap().len() > before);
        }
    });
    wait_until("both runs", || server.inspect(Received::sequences).len() == 2);
    assert_each_message_came_once(&server, 2);
}

#[test]
fn an_older_server_gets_nothing_and_its_successor_gets_all() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    server.set_old(true);
    let _agent = RunningAgent::start(&machine, &server, &[]);
    log_a_fault_and_wait_until_it_is_spooled(&machine);
    wait_until("a second try", || server.inspect(|got| got.nodes.len() > 1));
    assert!(server.inspect(|got| got.messages.is_empty()));
    server.set_old(false);
    wait_until("the fault", || !server.inspect(Received::faults).is_empty());
    assert_each_message_came_once(&server, 1);
}
