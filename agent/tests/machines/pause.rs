//! `pause` and `resume`.

use std::os::unix::net::UnixStream;

use gpuinv_drivers::{Machine, wait_until};
use gpuinv_model::Metric;
use gpuinv_proto::v1::Inventory;
use serde_json::json;

use crate::support::*;

fn is_paused(inventory: &Inventory) -> bool {
    inventory.node.as_ref().unwrap().paused
}

#[test]
fn a_pause_closes_the_device_and_resuming_finds_what_changed_meanwhile() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.push("/nvml/gpus/0/processes", json!({"pid": 40}));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::ProcessCount, &[Some(1)]);
    assert!(machine.device_is_open());

    printed(&mut on_node(&machine, "pause"));
    assert!(!machine.device_is_open());
    let calls = machine.journal();
    assert_eq!(server.wait_for_inventory(is_paused).gpus[0].sources.len(), 3);
    machine.log("NVRM: Xid (PCI:0000:10:00): 45, a reset");
    wait_until("the fault", || server.inspect(Received::faults).len() == 1);
    server.wait_for_ticks(3);
    server.inspect(|got| {
        assert_eq!(got.latest(Metric::Temp).unwrap(), [None]);
        assert_eq!(got.status().unwrap().processes, []);
    });
    assert_eq!(machine.journal(), calls);

    machine.set("/nvml/driver_version", "590.48.01");
    printed(&mut on_node(&machine, "resume"));
    server.wait_for_inventory(|all| !is_paused(all) && all.gpus[0].driver_version() == "590.48.01");
    server.wait_for_samples(Metric::ProcessCount, &[Some(1)]);
    assert!(machine.device_is_open());
}

#[test]
fn a_pause_ends_by_itself() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(1);
    printed(on_node(&machine, "pause").args(["--for", "500ms"]));
    wait_until("a new probe", || noted(&machine, "nvml init").len() == 2);
    server.wait_for_inventory(|all| !is_paused(all));
}

#[test]
fn a_pause_outlives_a_restart() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let first = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(1);
    printed(&mut on_node(&machine, "pause"));
    first.stop();
    let calls = machine.journal();

    let _second = RunningAgent::start(&machine, &server, &[]);
    wait_until("the second run", || server.inspect(Received::sequences).len() == 2);
    server.wait_for_ticks(3);
    assert!(server.inspect(|got| is_paused(got.inventory().unwrap())));
    assert_eq!(machine.journal(), calls);
    printed(&mut on_node(&machine, "resume"));
    server.wait_for_inventory(|all| !is_paused(all) && all.gpus[0].sources.len() == 3);
}

#[test]
fn a_pause_takes_the_device_from_a_hung_probe() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &["--probe-timeout", "1s"]);
    server.wait_for_samples(Metric::Temp, &[Some(35)]);
    machine.set("/nvml/faults/nvmlDeviceGetPowerUsage", "hang_ignoring_sigterm");
    wait_until("the hang", || !noted(&machine, "hang").is_empty());
    printed(&mut on_node(&machine, "pause"));
    assert!(!machine.device_is_open());
}

#[test]
fn commands_are_accepted_again_after_running_out_of_descriptors() {
    let (machine, server) = (Machine::new(), Server::start());
    let agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(1);
    agent.without_descriptors(|| {
        let _caller = UnixStream::connect(machine.path("state/control.sock")).unwrap();
        server.wait_for_ticks(3);
    });
    printed(&mut on_node(&machine, "pause"));
    server.wait_for_inventory(is_paused);
}

#[test]
fn without_an_agent_it_says_where_it_looked() {
    let machine = Machine::new();
    assert_contains(&complaint(&mut on_node(&machine, "pause")), "no agent answers in");
}
