//! `gpuinv run`

use std::{fs, process::Command};

use gpuinv_drivers::{nvidia_uuid, wait_for, wait_until};
use serde_json::{Value, json};

use super::Lab;
use crate::support::{Running, complaint};

/// It lasts as long as the file `busy`, and so no longer than the test.
const JOB: &str = "touch busy; echo \"holds $GPUINV_LEASE \"; while [ -e busy ]; do sleep 0.05; done; echo finished";

fn run(lab: &Lab, options: &[&str], script: &str) -> Command {
    let mut command = lab.site.command("gpuinv");
    command.current_dir(lab.machine.path(""));
    command.args(["run", "--node", "gpu1"]).args(options).args(["--", "sh", "-c", script]);
    command
}

fn leases(lab: &Lab) -> Vec<Value> {
    lab.site.rows(&["lease", "list"])
}

fn finish(lab: &Lab, job: &Running) {
    fs::remove_file(lab.machine.path("busy")).unwrap();
    wait_until("the job to finish", || job.log().contains("finished"));
}

#[test]
fn the_command_gets_its_gpus_and_gives_the_exit_status() {
    let lab = Lab::new(3, None);
    lab.site.text(&["lease", "acquire", "gpu1/0", "--ttl", "1h"]);
    let output =
        run(&lab, &["--gpus", "2"], "echo $CUDA_VISIBLE_DEVICES; exit 7").output().unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        format!("{},{}\n", nvidia_uuid(1), nvidia_uuid(2))
    );
    assert_eq!((output.status.code(), output.stderr), (Some(7), vec![]));
    assert_eq!(run(&lab, &[], "kill -9 $$").status().unwrap().code(), Some(137));
    complaint(lab.site.run(&["run", "--node", "gpu1", "--", "no-such-program"]), 127);
    assert_eq!(leases(&lab).len(), 1);
}

#[test]
fn nothing_runs_without_its_gpus() {
    let lab = Lab::new(1, None);
    let output = run(&lab, &["--gpus", "2"], "echo ran").output().unwrap();
    assert_eq!(output.stdout, b"");
    assert!(complaint(output, 1).contains("1 of the 2 needed"));
    let stray = run(&lab, &["--where", "available) or (available"], "true").output().unwrap();
    assert_eq!(stray.status.code(), Some(2));
    let elsewhere = lab.site.run(&["run", "--node", "other", "--wait", "--", "true"]);
    assert!(complaint(elsewhere, 1).contains("--node"));
}

#[test]
fn it_renews_and_passes_a_signal_on_before_it_releases() {
    let lab = Lab::new(1, None);
    let mut job =
        Running::start(&mut run(&lab, &["--ttl", "6s"], &format!("trap 'exit 42' TERM; {JOB}")));
    let id = job.word_after("holds ");
    let first = leases(&lab).remove(0);
    let later = wait_for("a renewal", || {
        leases(&lab).pop().filter(|lease| lease["expires"] != first["expires"])
    });
    assert_eq!(later["id"], id);
    assert_eq!(job.stop().code(), Some(42));
    assert_eq!(lab.site.json(&["lease", "list"]), json!([]));
}

#[test]
fn wait_outlasts_a_holder_and_a_restart() {
    let mut lab = Lab::new(1, None);
    let other = lab.site.json(&["lease", "acquire", "--gpus", "1", "--ttl", "1h"]);
    let mut job = Running::start(&mut run(&lab, &["--wait"], JOB));
    wait_until("it to wait", || job.log().contains("1 leased"));
    lab.kill_and_restart_server();
    assert!(!job.log().contains("holds"));
    lab.site.text(&["lease", "release", other["id"].as_str().unwrap()]);
    assert_eq!(job.word_after("holds "), leases(&lab)[0]["id"].as_str().unwrap());
    finish(&lab, &job);
    wait_until("the release", || leases(&lab).is_empty());
}

#[test]
fn the_command_outlives_an_outage_and_a_lost_lease() {
    let mut lab = Lab::new(2, None);
    let mut job = Running::start(&mut run(&lab, &["--ttl", "6s", "--where", "index = 1"], JOB));
    let id = job.word_after("holds ");
    lab.site.server = None;
    wait_until("it to notice", || job.log().contains("the command goes on"));
    lab.site.start_server();
    lab.site.text(&["lease", "release", &id, "--force"]);
    let again = wait_for("a new lease", || leases(&lab).pop());
    assert_eq!(again["nodes"][0]["uuids"], json!([nvidia_uuid(1)]));
    lab.site.server = None;
    finish(&lab, &job);
    wait_until("it to give up the release", || job.log().contains("will expire"));
}
