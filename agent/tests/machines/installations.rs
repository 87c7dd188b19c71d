//! Which state folder an agent has, and how it tells its installation from a copy.

use std::process::Command;

use gpuinv_drivers::{Machine, wait_for, wait_until};

use crate::support::*;

fn at_home(machine: &Machine, subcommand: &str) -> Command {
    let mut command = agent(machine);
    command.env("XDG_DATA_HOME", machine.path("home")).arg(subcommand);
    command
}

#[test]
fn nodes_that_share_a_home_have_a_folder_each_and_find_it_again() {
    let (machine, servers) = (Machine::new(), [Server::start(), Server::start()]);
    let start = |at: usize| {
        let mut run = at_home(&machine, "run");
        let agent = RunningAgent::spawn(run.args(["--name", &format!("n{at}")]), &servers[at]);
        servers[at].wait_for_ticks(2);
        agent
    };
    let [first, second] = [0, 1].map(start);
    assert_contains(&complaint(&mut at_home(&machine, "pause")), "choose one with --state-dir");
    first.stop();
    printed(&mut at_home(&machine, "pause"));
    servers[1].wait_for_inventory(|all| all.node.as_ref().unwrap().paused);
    second.stop();

    let _agents = [1, 0].map(start);
    for server in &servers {
        server.inspect(|got| assert_eq!(got.installations[0], got.installations[1]));
    }
    let home = machine.path("home/gpuinv");
    assert!(home.join("agent/spool").exists() && home.join("agent-n1/spool").exists());
}

#[test]
fn an_installation_outlasts_a_reboot_and_not_a_move_to_other_hardware() {
    let machine = Machine::new();
    let installation_after = |path: &str, content: &str| {
        machine.write(path, content);
        let server = Server::start();
        let agent = RunningAgent::start(&machine, &server, &[]);
        let installation =
            wait_for("a hello", || server.inspect(|got| got.installations.first().copied()));
        wait_until("a tick", || server.inspect(|got| !got.messages.is_empty()));
        agent.stop();
        installation
    };
    machine.write("sys/class/net/eth0/device", "");
    machine.write("sys/class/net/eth0/addr_assign_type", "0");
    let first = installation_after("sys/class/net/eth0/address", "0c:42:a1:00:00:01");
    assert_eq!(installation_after("proc/sys/kernel/random/boot_id", "another"), first);
    let second = installation_after("sys/class/net/eth0/address", "0c:42:a1:00:00:02");
    assert_ne!(second, first);
    assert_ne!(installation_after("sys/class/dmi/id/product_uuid", "4c4c4544"), second);
}
