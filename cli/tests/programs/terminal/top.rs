//! `gpuinv top`

use std::process::Command;

use gpuinv_drivers::wait_until;

use super::tmux::Tmux;
use crate::support::{Site, complaint};

#[test]
fn top_filters_opens_a_gpu_and_outlasts_the_server() {
    let mut site = Site::with_server(None);
    let Some(tmux) = Tmux::start(&site, 100) else { return };
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    site.machine.add_nvidia_gpu("0000:5e:00.0");
    let _agent = site.start_agent(&site.machine, "gpu01");
    tmux.press(&["gpuinv top --every 100ms", "Enter"]);
    tmux.shows("2 GPUs  2 available");
    assert!(tmux.has_colour());

    tmux.press(&["/indx = 1", "Enter"]);
    tmux.shows("did you mean 'index'?");
    tmux.press(&["C-u", "index = 1", "Enter"]);
    assert!(!tmux.shows("1 GPU  ").contains("0000:3b:00.0"));
    tmux.press(&["Enter"]);
    assert!(tmux.shows("Available").starts_with("GPU gpu01/0000:5e:00.0"));
    tmux.press(&["n"]);
    assert!(tmux.shows("2 GPUs").starts_with("Node gpu01"));
    site.text(&["cordon", "gpu01", "--reason", "a card is on order"]);
    site.text(&["expect", "gpu01", "--gpus", "3"]);
    tmux.shows("critical  (muted) has 2 GPUs of 3");

    site.server.take().unwrap().kill();
    assert!(tmux.shows("s old").contains("0000:3b:00.0"));
    site.start_server();
    tmux.shows("live");
}

#[test]
fn top_gives_the_terminal_back_on_every_way_out() {
    let site = Site::with_server(None);
    let Some(tmux) = Tmux::start(&site, 80) else { return };
    tmux.press(&["before=$(stty -g)", "Enter"]);
    for way in ["q", "C-c", "-TERM", "-HUP", "-QUIT", "C-z"] {
        tmux.press(&["NO_COLOR=1 sh -c 'echo $$ > pid; exec gpuinv top'", "Enter"]);
        tmux.shows("Nothing to show.");
        assert!(!tmux.has_colour());
        if way.starts_with('-') {
            let mut kill = Command::new("sh");
            kill.args(["-c", &format!("kill {way} $(cat pid)")]).current_dir(site.machine.path(""));
            assert!(kill.status().unwrap().success());
        } else {
            tmux.press(&[way]);
        }
        wait_until("the shell", || {
            tmux.ask(&["display", "-p", "#{pane_current_command}"]) == "sh\n"
        });
        tmux.press(&[&format!("[ $(stty -g) = $before ] && echo as before '{way}'"), "Enter"]);
        tmux.shows(&format!("as before {way}"));
        assert_eq!(tmux.ask(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
    tmux.press(&["fg; echo status $?", "Enter"]);
    tmux.shows("Nothing to show.");
    tmux.press(&["q"]);
    tmux.shows("status 0");
}

#[test]
fn top_refuses_a_pipe() {
    assert!(complaint(Site::with_server(None).run(&["top"]), 2).contains("needs a terminal"));
}
