//! The line that `token create` prints for pasting on nodes.

use std::{fs, process::Command};

use super::tmux::Tmux;
use crate::support::{Running, Site, program};

#[test]
fn it_joins_a_node_and_shows_no_token_in_the_list_of_processes() {
    let site = Site::with_server(None);
    let Some(tmux) = Tmux::start(&site, 300) else { return };
    tmux.press(&["gpuinv token create --role join", "Enter"]);
    let screen = tmux.shows("--token-file");
    let token = screen.lines().find(|line| line.starts_with("gpuinv_")).unwrap();
    let line = screen.lines().find(|line| line.contains("gpuinv-agent run")).unwrap();

    let node = Site::new();
    let (mut shell, agent) = (Command::new("/bin/sh"), node.command("gpuinv-agent"));
    shell.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", program("gpuinv-agent").parent().unwrap());
    // With `exec`, the process that is killed at the end is the agent.
    let script = format!("echo $$ >pid\n{}\n", line.replace("gpuinv-agent", "exec gpuinv-agent"));
    fs::write(node.machine.path("pasted"), script).unwrap();
    let _agent = Running::start(shell.arg("pasted").current_dir(node.machine.path("")));
    site.rows_when(&["nodes"], |nodes| nodes.len() == 1);

    let pid = fs::read_to_string(node.machine.path("pid")).unwrap();
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", pid.trim())).unwrap();
    assert!(arguments.contains("--server") && !arguments.contains(token), "{arguments}");
}
