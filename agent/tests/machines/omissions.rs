//! The agent reports everything that it leaves out because of a limit.

use gpuinv_drivers::{Machine, PciDevice, wait_for};
use gpuinv_proto::v1::NodeStatus;
use serde_json::json;

use crate::support::*;

fn status_with_omissions(machine: &Machine) -> NodeStatus {
    let server = Server::start();
    let _agent = RunningAgent::start(machine, &server, &[]);
    *wait_for("omissions", || {
        let mut statuses =
            server.inspect(|got| got.messages.clone()).into_iter().filter_map(|it| it.1.status);
        statuses.find(|status| !status.omissions.is_empty())
    })
}

#[test]
fn gpus_beyond_the_limit_are_reported() {
    let machine = Machine::new();
    (0..300).for_each(|n| machine.plug(instinct(&format!("{n:04x}:05:00.0"))));
    assert_eq!(status_with_omissions(&machine).omissions, ["44 of 300 GPUs"]);
    let scanned = agent(&machine).arg("scan").output().unwrap();
    assert_contains(&String::from_utf8_lossy(&scanned.stderr), "44 of 300 GPUs");
}

#[test]
fn processes_beyond_the_limit_are_told_of_and_each_gpu_keeps_some() {
    let machine = nvidia_machine(2);
    machine
        .set("/nvml/gpus/0/processes", Vec::from_iter((1..=1100).map(|pid| json!({"pid": pid}))));
    machine.push("/nvml/gpus/1/processes", json!({"pid": 2000}));
    let status = status_with_omissions(&machine);
    assert_eq!(status.omissions, ["77 of 1101 processes"]);
    assert!(status.processes.len() == 1024 && status.processes.iter().any(|it| it.pid == 2000));
}

#[test]
fn opencl_drivers_beyond_the_limit_are_reported() {
    let machine = Machine::new();
    (0..33).for_each(|n| machine.install_opencl_driver(&format!("lib{n}.so"), "Any", json!([])));
    let found = scan(&machine);
    assert_eq!(found.source("opencl").0, "failed");
    assert_contains(found.source("opencl").1, "only the first 32");
}

#[test]
fn ports_beyond_the_limit_are_reported() {
    let machine = Machine::new();
    let port = |card: PciDevice, port| {
        card.file(&format!("infiniband/mlx5_0/ports/{port}/state"), "1: DOWN")
    };
    machine.plug((2..=130).fold(infiniband_card("0000:20:00.0", "mlx5_0"), port));
    assert_eq!(status_with_omissions(&machine).omissions, ["2 of 130 ports"]);
    assert_eq!(scan(&machine).0["node"]["ports_down"].as_array().unwrap().len(), 127);
}
