//! Jobs, from a node's processes and from `gpuinv-agent job`.

use std::process::Command;

use gpuinv_drivers::Machine;
use serde_json::json;

use super::*;

/// `gpuinv-agent job`, with no more of an environment than a Prolog has.
fn job(machine: &Machine, event: &str, id: &str) -> Command {
    let mut command = Command::new(crate::support::program("gpuinv-agent"));
    command.env_clear().args(["job", event, "--state-dir"]).arg(machine.path("home/gpuinv/agent"));
    command.envs([("SLURM_JOB_ID", id), ("SLURM_JOB_GPUS", "0"), ("SLURM_JOB_USER", "alice")]);
    command.env("SLURM_JOB_ACCOUNT", "physics").env("SLURM_CONF", machine.path("slurm.conf"));
    command
}

/// Returns what it printed.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_process_is_its_jobs_and_a_fault_names_that() {
    let site = Site::with_server(None);
    let (machine, _agent) = join(&site, "gpu1", 1);
    machine.write("proc/40/status", "Uid:\t1000\n");
    machine.write("etc/passwd", "bob:x:1000:1000::/:/bin/sh\n");
    machine.write("proc/40/cgroup", "0::/system.slice/slurmstepd.scope/job_4711/step_0\n");
    machine.set("/nvml/gpus/0/processes", json!([{"pid": 40}]));
    let gpus = site.rows_when(&["gpus", "-w", "jobs = 4711"], |gpus| gpus.len() == 1);
    assert_eq!(gpus[0]["users"], json!(["bob"]));
    assert!(site.rows(&["gpus", "-w", "jobs = 471"]).is_empty());

    log_xid(&machine, 31);
    let faults = site.rows_when(&["events", "--kind", "fault"], |events| events.len() == 1);
    assert_eq!((&faults[0]["jobs"], &faults[0]["users"]), (&json!(["4711"]), &json!(["bob"])));
    machine.set("/nvml/gpus/0/processes", json!([]));
    let jobs = site.rows_when(&["jobs"], |jobs| !jobs[0]["end"].is_null());
    assert_eq!((&jobs[0]["nodes"], &jobs[0]["faults"]), (&json!(["gpu1"]), &json!(1)));

    let page = site.text(&["job", "4711"]);
    assert!(page.contains(FIRST_SLOT) && page.contains("(job 4711 of bob)"), "{page}");
    assert_eq!(site.text(&["jobs", "-o", "hostlist"]), "gpu1\n");
    let card = site.text(&["show", gpus[0]["serial"].as_str().unwrap()]);
    assert!(card.split_once("it has never passed a test").unwrap().1.contains("4711"), "{card}");
    assert_eq!(site.run(&["job", "471"]).status.code(), Some(1));
}

#[test]
fn a_job_that_ran_while_the_server_and_the_agent_were_down_is_there_afterwards() {
    let mut site = Site::with_server(None);
    let (machine, agent) = join(&site, "gpu1", 1);
    site.server = None;
    agent.stop();
    for event in ["start", "end"] {
        assert_eq!(succeed(&mut job(&machine, event, "7")), "");
    }
    succeed(&mut job(&machine, "start", "8"));
    let _agent = site.start_agent(&machine, "gpu1");
    site.start_server();
    let jobs = site.rows_when(&["jobs"], |jobs| jobs.len() == 2 && jobs[1]["running"] == true);
    assert_eq!(
        (column(&jobs, "job"), column(&jobs, "account")),
        (vec!["7", "8"], vec!["physics"; 2])
    );
    site.rows_when(&["gpus", "-w", "busy and users = alice"], |gpus| gpus.len() == 1);
    site.rows_when(&["report", "idle", "--for", "0s"], |gpus| {
        gpus.len() == 1 && gpus[0]["jobs"] == json!(["8"])
    });

    // The Epilog of job 8 is missed.
    succeed(&mut job(&machine, "start", "9"));
    site.rows_when(&["jobs", "-w", "running"], |jobs| column(jobs, "job") == ["9"]);
}

#[test]
fn nothing_makes_the_prolog_fail() {
    let machine = Machine::new();
    for (command, cause) in [
        (&mut job(&machine, "start", "7"), "give the agent's --state-dir"),
        (&mut job(&machine, "start", ""), "SLURM_JOB_ID is not set"),
        (&mut job(&machine, "begin", "7"), "invalid value 'begin'"),
    ] {
        let said = succeed(command);
        assert!(said.contains(cause), "{said}");
    }
}
