//! From the drivers, through an agent and a server, to the command line.

use gpuinv_drivers::{Machine, nvidia_uuid, wait_until};
use gpuinv_test_postgres::Database;
use serde_json::{Value, json};

use crate::support::{Running, Site};

fn machine() -> Machine {
    let machine = Machine::new();
    machine.add_nvidia_gpu("0000:3b:00.0");
    machine.add_nvidia_gpu("0000:5e:00.0");
    machine
}

fn joined(database: Option<Database>) -> (Site, Machine, Running) {
    let (site, machine) = (Site::with_server(database), machine());
    let agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| gpus.len() == 2 && gpus[1]["temp"] == 35);
    (site, machine, agent)
}

fn temperatures(samples: &[Value]) -> Vec<i64> {
    let mut all: Vec<_> = samples.iter().filter_map(|sample| sample["temp"].as_i64()).collect();
    all.dedup();
    all
}

#[test]
fn the_fixed_fields_reach_json_with_their_types() {
    let (site, _machine, _agent) = joined(None);
    let gpu = site.rows_when(&["gpus", "gpu1/1"], |gpus| gpus[0]["temp"].is_number()).remove(0);
    let expected = json!({
        "node": "gpu1", "pci": "0000:5e:00.0", "uuid": nvidia_uuid(1), "serial": "1650000000001",
        "vendor": "nvidia", "model": "NVIDIA H100 80GB HBM3", "memory": 81559_u64 << 20,
        "compute_capability": "9.0", "driver": "580.65.06", "numa": null, "index": 1, "minor": 1,
        "sources": ["sysfs", "nvml", "opencl"], "state": "ok", "stale": false,
        "util": 0, "temp": 35, "power": 70.0, "memory_used": 0, "fan": null,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(gpu.get(name), Some(value), "{name}");
    }
    assert_eq!(
        (&gpu["opencl"][0]["platform"], &gpu["opencl"][0]["index"]),
        (&json!("NVIDIA CUDA"), &json!(1))
    );
    assert_eq!(site.json(&["show", "1650000000001"])["gpus"][0]["uuid"], nvidia_uuid(1));
    assert!(site.rows(&["nodes"])[0]["last_seen"].as_str().unwrap().ends_with('Z'));
    assert_eq!(
        site.text(&["gpus", "-c", "pci,numa", "-o", "csv"]),
        "pci,numa\n0000:3b:00.0,\n0000:5e:00.0,\n"
    );
}

#[test]
fn text_from_a_node_cannot_act_on_a_terminal_or_a_spreadsheet() {
    let (site, machine) = (Site::with_server(None), machine());
    machine.set("/nvml/gpus/0/name", "=1+1\u{1b}[2J");
    let _agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| !gpus.is_empty());
    for arguments in
        [&["gpus"][..], &["nodes"], &["show", "gpu1"], &["show", "gpu1/0"], &["gpus", "-o", "csv"]]
    {
        let text = site.text(arguments);
        assert!(
            text.contains("=1+1") && !text.contains('\u{1b}') && !text.contains(",=1"),
            "{text}"
        );
    }
}

#[test]
fn a_silent_node_goes_stale_and_its_values_unknown() {
    let (site, _machine, agent) = joined(None);
    drop(agent);
    let gpus = site.rows_when(&["gpus"], |gpus| gpus[0]["stale"] == true);
    assert_eq!((&gpus[0]["temp"], &gpus[0]["uuid"]), (&Value::Null, &json!(nvidia_uuid(0))));
    assert!(site.text(&["show", "gpu1"]).starts_with("Node gpu1 (stale, as of "));
}

#[test]
fn a_second_machine_with_the_same_name_is_refused() {
    let (site, _machine, _agent) = joined(None);
    let other = Machine::new();
    let mut impostor = site.start_agent(&other, "gpu1");
    assert_eq!(impostor.word_after("another agent is connected as "), "gpu1");
    assert_eq!(site.rows(&["nodes"])[0]["gpus_ok"], 2);
}

fn nothing_is_lost_when_the_server_is_killed(database: Option<Database>) {
    let (mut site, machine, _agent) = joined(database);
    let samples = ["samples", "gpu1/0"];
    let before = site.rows_when(&samples, |samples| samples.len() >= 3);
    site.server = None;
    machine.set("/nvml/gpus/0/temp", 50);
    machine.push("/nvml/gpus/0/xids", 13);
    site.start_server();
    site.rows_when(&samples, |samples| temperatures(samples) == [35, 50]);
    machine.set("/nvml/gpus/0/temp", 60);
    let after = site.rows_when(&samples, |samples| temperatures(samples) == [35, 50, 60]);
    assert_eq!(after[..before.len()], before);
    assert!(after.windows(2).all(|pair| pair[0]["time"].as_str() < pair[1]["time"].as_str()));
    assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
    assert_eq!(site.json(&["show", "gpu1/0"])["gpus"][0]["faults"][0]["code"], 13);
    assert!(site.server.take().unwrap().stop().success());
}

#[test]
fn nothing_is_lost_when_a_server_on_sqlite_is_killed() {
    nothing_is_lost_when_the_server_is_killed(None);
}

#[test]
fn nothing_is_lost_when_a_server_on_postgres_is_killed() {
    if let Some(database) = Database::create() {
        nothing_is_lost_when_the_server_is_killed(Some(database));
    }
}

#[test]
fn nothing_is_acknowledged_or_lost_while_the_database_is_down() {
    let Some(database) = Database::create() else { return };
    let (site, machine, agent) = joined(Some(database));
    let database = site.database.as_ref().unwrap();
    database.set_reachable(false);
    wait_until("the agent to be told", || agent.log().contains("cannot write to its database"));
    machine.set("/nvml/gpus/0/temp", 50);
    site.rows_when(&["nodes"], |nodes| nodes[0]["stale"] == true);
    database.set_reachable(true);
    site.rows_when(&["gpus"], |gpus| gpus[0]["temp"] == 50);
    assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
}

#[test]
fn a_simulated_fleet_is_marked_as_such() {
    let site = Site::with_server(None);
    let _fleet = Running::start(site.command("gpuinv-sim").args(["fleet", "--nodes", "3"]));
    let gpus = site.rows_when(&["gpus"], |gpus| gpus.len() == 24);
    assert!(gpus.iter().all(|gpu| gpu["simulated"] == true && gpu["nvlinks"] == 18));
}
