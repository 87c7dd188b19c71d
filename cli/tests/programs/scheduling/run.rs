//! `gpuinv run`

use std::{fs, os::unix::process::CommandExt, process::Command};

use gpuinv_drivers::{Machine, PciDevice, has_program, nvidia_uuid, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use super::Lab;
use crate::support::{Running, Site, complaint, program};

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

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

fn machine_with_card(card: u32) -> Machine {
    let machine = Machine::new();
    machine.write(BOOT_ID, format!("5d0c7a4e-93b1-4f62-8a07-{card:012x}"));
    machine.add_nvidia_card(PciDevice::nvidia("0000:3b:00.0"), card);
    machine
}

#[test]
fn it_gives_only_this_machines_gpus_whatever_the_nodes_are_called() {
    let site = Site::with_server(None);
    let host = gpuinv_program::hostname();
    let names = ["gpu01.a", "gpu01.b", "GPU01", "gpu01", &host];
    let machines = Vec::from_iter((0..=names.len() as u32).map(machine_with_card));
    let _agents =
        Vec::from_iter(machines.iter().zip(names).map(|(it, name)| site.start_agent(it, name)));
    site.rows_when(&["gpus", "--where", "available"], |gpus| gpus.len() == names.len());
    let run_on = |card: usize, options: &[&str]| {
        let mut command = site.command_on(&machines[card], "gpuinv");
        command
            .arg("run")
            .args(options)
            .args(["printenv", "CUDA_VISIBLE_DEVICES"])
            .output()
            .unwrap()
    };
    let given = |card, options| String::from_utf8(run_on(card, options).stdout).unwrap();
    let own = |card: usize| nvidia_uuid(card as u32) + "\n";
    for (card, name) in names.iter().enumerate() {
        assert_eq!(given(card, &[]), own(card), "{name}");
    }
    assert_eq!(given(2, &["--node", "GPU01"]), own(2));
    assert!(complaint(run_on(2, &["--node", "gpu01"]), 1).contains("this machine is GPU01"));
    // The last machine has no node, though one has its host name.
    for options in [&[][..], &["--node", "gpu01"]] {
        assert!(complaint(run_on(names.len(), options), 1).contains("is another machine"));
    }
    // As in a container, where the boot id is not the agent's.
    let container = machine_with_card(1);
    container.write(BOOT_ID, "00000000-93b1-4f62-8a07-000000000000");
    let mut command = site.command_on(&container, "gpuinv");
    let output = command.args(["run", "printenv", "CUDA_VISIBLE_DEVICES"]).output().unwrap();
    assert_eq!(output.stdout, own(1).as_bytes());
}

/// The field of /proc/PID/stat at this position after the name. `None` once the process is gone.
fn stat(pid: &str, at: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit(')').next()?.split_whitespace().nth(at)?.to_owned())
}

#[test]
fn killing_it_or_its_whole_job_ends_the_command_and_all_its_descendants() {
    let lab = Lab::new(2, None);
    let child = "sh -c 'echo \"$0 $$ \"; while [ -d \"$PWD\" ]; do sleep 0.05; done'";
    let script = format!("{child} child & (setsid {child} daemon &); echo \"command $$ \"; wait");
    for kill in [kill_process, kill_process_group] {
        let mut job = Running::start(run(&lab, &[], &script).process_group(0));
        let pids = ["command ", "child ", "daemon "].map(|name| job.word_after(name));
        let group = stat(&pids[0], 2).unwrap();
        let supervisor = stat(&pids[0], 1).unwrap();
        wait_until("the supervisor to leave", || stat(&supervisor, 2).unwrap() != group);
        kill(Pid::from_raw(group.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        wait_until("all to end", || pids.iter().all(|pid| stat(pid, 0).is_none()));
    }
}

#[test]
fn the_terminal_and_its_keys_reach_the_command() {
    if !has_program("tmux") {
        return;
    }
    let lab = Lab::new(1, None);
    let tmux = |arguments: &[&str]| {
        let mut command = lab.site.machine.command("tmux");
        command
            .envs(lab.site.command("gpuinv").get_envs().filter_map(|(key, it)| Some((key, it?))));
        command.current_dir(lab.machine.path("")).args(["-f", "/dev/null", "-S", "tmux"]);
        String::from_utf8(command.args(arguments).output().unwrap().stdout).unwrap()
    };
    let press = |keys: &[&str], answer: &str| {
        tmux(&[&["send-keys"], keys].concat());
        wait_until(answer, || tmux(&["capture-pane", "-p"]).contains(answer));
    };
    let script = "trap 'echo interrupted; exit 9' INT; echo $$ > pid; echo started; while read line; do echo \"read $line\"; done";
    fs::write(lab.machine.path("job.sh"), script).unwrap();
    tmux(&["new-session", "-d", "-x", "200", "timeout", "--foreground", "300", "bash", "--norc"]);
    press(&[&format!("{} run sh job.sh", program("gpuinv").display()), "Enter"], "started");
    press(&["one", "Enter"], "read one");
    press(&["C-z"], "Stopped");
    let pid = fs::read_to_string(lab.machine.path("pid")).unwrap();
    wait_until("the command to stop", || stat(pid.trim(), 0).unwrap() == "T");
    tmux(&["send-keys", "fg", "Enter"]);
    wait_until("the command to go on", || stat(pid.trim(), 0).unwrap() != "T");
    press(&["two", "Enter"], "read two");
    press(&["C-c"], "interrupted");
    press(&["echo status $?", "Enter"], "status 9");
    tmux(&["kill-server"]);
    assert_eq!(leases(&lab).len(), 0);
}
