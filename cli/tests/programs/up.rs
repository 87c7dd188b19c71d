//! `gpuinv up`

use crate::support::{Running, Site};

fn up(site: &Site, arguments: &[&str]) -> Running {
    let mut command = site.command("gpuinv");
    let mut up = Running::start(
        command.args(["up", "--name", "here", "--listen", "127.0.0.1:0"]).args(arguments),
    );
    up.word_after("listens on ");
    up
}

#[test]
fn the_command_line_needs_no_flags_and_the_server_opens_the_same_store() {
    let mut site = Site::new();
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    let running = up(&site, &[]);
    assert!(running.log().contains("NVIDIA H100") && running.log().contains("gpuinv show here"));
    assert_eq!(site.rows(&["gpus"])[0]["node"], "here");
    assert!(running.stop().success());

    site.start_server();
    assert_eq!(site.rows(&["samples", "here"])[0]["temp"], 35);
}

#[test]
fn the_demo_is_marked_and_leaves_no_trace_in_the_real_store() {
    let mut site = Site::new();
    let running = up(&site, &["--demo", "2"]);
    assert!(running.log().contains("2 SIMULATED nodes"));
    let nodes = site.text(&["nodes", "-c", "name,simulated", "-o", "csv"]);
    assert_eq!(nodes, "name,simulated\nhere,false\nsim-a100-01,true\nsim-hgx-01,true\n");
    assert!(site.rows(&["samples", "sim-hgx-01/0", "--since", "23h"]).len() > 250);
    assert!(running.stop().success());

    site.start_server();
    assert_eq!(site.text(&["nodes", "-o", "json"]), "[]\n");
}
