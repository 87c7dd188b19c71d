//! A wall clock that is set while the agent runs.

use gpuinv_drivers::{Machine, WallClock, wait_until};
use gpuinv_model::time::{DAY, SECOND};

use crate::support::*;

fn start(machine: &Machine, server: &Server, clock: &WallClock) -> RunningAgent {
    RunningAgent::spawn(clock.give_to(on_node(machine, "run").args(["--name", "n1"])), server)
}

fn is_paused(server: &Server) -> bool {
    server.inspect(|got| got.inventory().unwrap().node.as_ref().unwrap().paused)
}

#[test]
fn a_step_is_measured_without_a_new_connection() {
    let (machine, server, clock) = (Machine::new(), Server::start(), WallClock::default());
    let _agent = start(&machine, &server, &clock);
    server.wait_for_ticks(2);
    clock.set_offset_ms(-DAY);
    let skew_s = || server.inspect(|got| got.status()?.clock_skew_s).unwrap_or(0);
    wait_until("the skew", || skew_s().abs_diff(-DAY / SECOND) < 60);
    server.inspect(|got| {
        assert!(got.wall_times_ms[0] - got.wall_times_ms.last().unwrap() > DAY / 2);
        assert_eq!(got.nodes.len(), 1);
    });
}

#[test]
fn a_step_forward_ends_no_pause_and_a_step_back_prolongs_none() {
    let (machine, server, clock) = (Machine::new(), Server::start(), WallClock::default());
    let agent = start(&machine, &server, &clock);
    server.wait_for_ticks(1);
    printed(on_node(&machine, "pause").args(["--for", "1h"]));
    wait_until("the pause", || is_paused(&server));
    clock.set_offset_ms(DAY);
    server.wait_for_ticks(3);
    assert!(is_paused(&server));
    agent.stop();
    let _agent = start(&machine, &server, &clock);
    wait_until("the second run", || server.inspect(Received::sequences).len() == 2);
    assert!(is_paused(&server));

    printed(clock.give_to(on_node(&machine, "pause").args(["--for", "1s"])));
    clock.set_offset_ms(-DAY);
    wait_until("the pause to end", || !is_paused(&server));
}
