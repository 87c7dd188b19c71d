//! Width, colour, closed pipes and progress.

use std::{io, net::TcpListener, process::Stdio};

use super::tmux::Tmux;
use crate::support::{Site, complaint};

#[test]
fn tables_fit_a_terminal_and_a_pipe_gets_them_whole() {
    let site = Site::with_server(None);
    let Some(tmux) = Tmux::start(&site, 60) else { return };
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    let _agent = site.start_agent(&site.machine, "gpu01");
    site.rows_when(&["gpus"], |gpus| !gpus.is_empty());
    site.rows_when(&["samples", "gpu01"], |samples| samples.len() > 30);
    site.text(&["expect", "gpu02"]);
    site.rows_when(&["health"], |findings| !findings.is_empty());
    let commands = [
        "gpuinv gpus",
        "gpuinv events",
        "gpuinv show gpu01",
        "gpuinv health",
        "gpuinv samples gpu01",
        "gpuinv-agent scan",
    ];
    for (at, command) in commands.iter().enumerate() {
        tmux.press(&[&format!("{command}; echo done $((0 + {at}))"), "Enter"]);
        tmux.shows(&format!("done {at}"));
    }
    let unwrapped = tmux.ask(&["capture-pane", "-p", "-J", "-S", "-"]);
    assert!(unwrapped.contains("No room for"), "{unwrapped}");
    assert!(unwrapped.lines().all(|line| line.trim_end().chars().count() <= 60), "{unwrapped}");
    let piped = site.text(&["gpus"]);
    assert!(piped.contains("DRIVER") && piped.lines().count() == 2, "{piped}");
}

#[test]
fn the_log_has_colour_only_on_a_terminal_that_wants_it() {
    let site = Site::new();
    let server = "gpuinv-server --listen 127.0.0.1:0";
    for (line, coloured) in [
        (format!("NO_COLOR= {server}"), true),
        (format!("NO_COLOR=1 {server}"), false),
        (format!("{server} 2>&1 | cat"), false),
    ] {
        let site = Site::new();
        let Some(tmux) = Tmux::start(&site, 200) else { return };
        tmux.press(&[&line, "Enter"]);
        tmux.shows("listening on");
        assert_eq!(tmux.has_colour(), coloured, "{line}");
    }
    assert!(!site.text(&["--help"]).contains('\x1b'));
}

#[test]
fn a_closed_pipe_ends_each_program_quietly() {
    let site = Site::with_server(None);
    for line in [
        "gpuinv fields",
        "gpuinv fields -o csv",
        "gpuinv events --follow -o csv",
        "gpuinv --help",
        "gpuinv completions bash",
        "gpuinv-agent scan",
        "gpuinv-agent record",
        "gpuinv-server admin-token",
    ] {
        let (name, arguments) = line.split_once(' ').unwrap();
        let (_, closed) = io::pipe().unwrap();
        let output = site.command(name).args(arguments.split(' ')).stdout(closed).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), said.as_str()), (Some(0), ""), "{line}");
    }
}

#[test]
fn long_work_shows_progress_on_a_terminal_only_and_leaves_no_trace() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site { address: Some(silent.local_addr().unwrap().to_string()), ..Site::new() };
    let Some(tmux) = Tmux::start(&site, 200) else { return };
    let piped = site.command("gpuinv").arg("gpus").stderr(Stdio::piped()).spawn().unwrap();
    let piped_call = silent.accept().unwrap();
    tmux.press(&["gpuinv gpus", "Enter"]);
    tmux.shows("Waiting for the server (");
    drop((silent, piped_call));
    assert!(!tmux.shows("error: ").contains("Waiting"));
    assert!(complaint(piped.wait_with_output().unwrap(), 2).starts_with("error: "));
}
