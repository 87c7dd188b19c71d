//! `gpuinv diag` with real agents.

use gpuinv_drivers::wait_until;
use gpuinv_test_postgres::Database;
use rustix::process::Signal;
use serde_json::json;

use super::{ADDRESS, Node, assert_says, diag, gpu_when, leases, results};
use crate::{
    durability::another_server,
    support::{Running, Site, complaint},
};

const ALLOW: &str = "--allow-diag";

/// Starts tests that end only when something stops them.
fn start_burn(site: &Site, node: &Node) -> Running {
    let running = Running::start(site.command("gpuinv").args(["diag", "gpu1", "--level", "burn"]));
    node.wait_for_tests();
    assert_eq!(site.rows(&["gpus"])[0]["leased"], true);
    running
}

#[track_caller]
fn assert_not_tested(mut command: Running, reason: &str) {
    assert_eq!(command.wait().code(), Some(3), "{}", command.log());
    assert!(command.log().contains(reason), "{}", command.log());
}

#[test]
fn a_bad_card_is_replaced_and_its_slot_comes_back_after_the_full_tests() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let agent = node.start(&site, ALLOW, Some("flipped_bit"));
    let failed = diag(&site, "gpu1", 2);
    assert_eq!((&failed[0]["pci"], &failed[0]["result"]), (&json!(ADDRESS), &json!("failed")));
    assert_says(&failed[0]["detail"], "address 0x12344 holds");
    assert!(leases(&site).is_empty());
    let old = gpu_when(&site, "diag = failed and health = critical");

    site.text(&["cordon", "gpu1/0", "--reason", "new card", "--until-verified"]);
    agent.stop();
    node.0.set("/nvml/gpus/0/uuid", "GPU-00000000-1111-2222-3333-444444444444");
    node.0.set("/nvml/gpus/0/serial", "42");
    let _agent = node.start(&site, ALLOW, None);
    node.0.log("NVRM: Xid (PCI:0000:3b:00): 119, pid=1, name=job, GSP timeout");
    let new = gpu_when(&site, "serial = 42 and diag is unknown and health = critical");
    assert_eq!(new["cordon"]["until_verified"], true);

    let passed = diag(&site, "42 --level full", 0);
    assert_says(&passed[3]["detail"], "nothing to compare");
    gpu_when(&site, "available and diag = passed and health = ok");
    let old_card = &site.json(&["show", old["uuid"].as_str().unwrap()])["cards"][0];
    assert_eq!(old_card["diag_runs"].as_array().unwrap().len(), 1);
}

#[test]
fn an_order_reaches_an_agent_whose_ticks_await_no_ack() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let _agent = node.start(&site, "--allow-diag --interval 2s", None);
    assert_eq!(diag(&site, "gpu1", 0)[0]["result"], "passed");
}

#[test]
fn what_cannot_be_tested_says_why_and_is_no_pass() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let agent = node.start(&site, "", None);
    assert_says(&diag(&site, "gpu1", 3)[0]["detail"], "not started with --allow-diag");
    agent.stop();
    node.0.push("/nvml/gpus/0/processes", json!({"pid": 4711}));
    let _agent = node.start(&site, ALLOW, None);
    gpu_when(&site, "busy and allow_diag");
    let busy = diag(&site, "gpu1", 3);
    assert_eq!((busy.len(), &busy[0]["result"]), (8, &json!("skipped")));
    assert_says(&busy[0]["detail"], "in use");

    let token = site.create_token(&["--role", "scheduler"]);
    for (arguments, said) in [
        (&["diag"][..], "name a target"),
        (&["diag", "gpu2"], "gpu2"),
        (&["diag", "-w", "vendor = amd"], "no GPU matches"),
        (&["diag", "gpu1", "--level", "long"], "quick, full, burn"),
        (&["diag", "gpu1", "--at-once", "0"], "--at-once"),
        (&["diag", "gpu1", "--token", &token], "needs a token"),
    ] {
        assert!(complaint(site.run(arguments), 3).contains(said), "{arguments:?}");
    }
    assert!(site.rows(&["events", "--kind", "diag,lease_acquired"]).is_empty());
}

#[test]
fn nothing_is_left_after_ctrl_c_a_killed_client_or_a_pause() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let _agent = node.start(&site, ALLOW, None);
    let command = start_burn(&site, &node);
    command.signal(Signal::INT);
    assert_not_tested(command, "interrupted");
    assert!(leases(&site).is_empty());
    node.wait_for_no_tests();

    start_burn(&site, &node).kill();
    wait_until("the lease to expire", || leases(&site).is_empty());
    node.wait_for_no_tests();

    let command = start_burn(&site, &node);
    assert!(node.command(&site, "pause").output().unwrap().status.success());
    assert_eq!(node.count_processes("diag"), 0);
    assert_not_tested(command, "interrupted");
    assert!(leases(&site).is_empty());
    gpu_when(&site, "diag is unknown and last_diag is unknown");
}

#[test]
fn a_prolog_stops_the_tests_and_none_start_until_the_epilog() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let _agent = node.start(&site, ALLOW, None);
    let in_job = |words| {
        let mut command = node.command(&site, words);
        command.env("SLURM_JOB_ID", "7").env("SLURM_JOB_GPUS", "0").output().unwrap()
    };
    let command = start_burn(&site, &node);
    in_job("job start");
    assert_not_tested(command, "in use by Slurm job 7");
    let by_hand = results(node.command(&site, "diag -o json").output().unwrap(), 3);
    assert_says(&by_hand[0]["detail"], "in use by Slurm job 7");
    results(in_job("diag -o json"), 0);
    in_job("job end");
    gpu_when(&site, "available and diag = passed");
}

#[test]
fn the_tests_die_with_their_agent_and_the_next_one_does_not_repeat_them() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let agent = node.start(&site, ALLOW, None);
    let command = start_burn(&site, &node);
    agent.kill();
    let agent = node.start(&site, ALLOW, None);
    node.wait_for_no_tests();
    assert_not_tested(command, "skipped");
    assert!(leases(&site).is_empty());
    assert!(!agent.kill().contains("asks for"));
}

#[test]
fn the_agent_of_gpuinv_up_obeys_too() {
    let Some(node) = Node::new() else { return };
    let site = Site::new();
    let gpuinv = |words| node.program(&site, "gpuinv", words);
    let mut up = Running::start(&mut gpuinv(
        "up --name gpu1 --listen 127.0.0.1:0 --interval 1s --allow-diag",
    ));
    up.word_after("listens on ");
    results(gpuinv("diag gpu1 -o json").output().unwrap(), 0);
}

#[test]
fn the_agent_may_be_on_another_server() {
    let Some((node, database)) = Node::new().zip(Database::create()) else { return };
    let site = Site::with_server(Some(database));
    let (_second, address) =
        another_server(&site, &site.database.as_ref().unwrap().url(), "127.0.0.1:0");
    let _agent = node.start(&site, ALLOW, None);
    let passed = results(site.run(&["diag", "gpu1", "--server", &address, "-o", "json"]), 0);
    assert_eq!(passed.iter().filter(|test| test["result"] == "passed").count(), 7);
    assert!(leases(&site).is_empty());
    gpu_when(&site, "diag = passed and available");
}
