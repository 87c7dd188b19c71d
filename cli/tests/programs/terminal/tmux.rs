//! A shell on a real terminal, in a tmux server of its own.

use std::{env, path::PathBuf, process::Command, thread};

use gpuinv_drivers::{has_program, wait_for};

use crate::support::{Site, program};

pub(super) struct Tmux {
    socket: PathBuf,
}

impl Tmux {
    /// The shell finds the programs, and the site's server. `None` if the test is to be skipped.
    pub(super) fn start(site: &Site, width: u16) -> Option<Self> {
        has_program("tmux").then_some(())?;
        let tmux = Self { socket: site.machine.path("tmux") };
        let mut command = tmux.command();
        for (name, value) in site.command("gpuinv").get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let programs = program("gpuinv").parent().unwrap().display().to_string();
        command.env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()));
        command.env("PS1", "$ ").env_remove("NO_COLOR").current_dir(site.machine.path(""));
        command.args(["new-session", "-d", "-y", "60", "-x", &width.to_string(), "sh", "-i"]);
        assert!(command.status().unwrap().success());
        tmux.shows("$");
        Some(tmux)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket);
        command
    }

    pub(super) fn ask(&self, arguments: &[&str]) -> String {
        String::from_utf8(self.command().args(arguments).output().unwrap().stdout).unwrap()
    }

    /// Each is a key's name, or text.
    pub(super) fn press(&self, keys: &[&str]) {
        self.ask(&[&["send-keys"], keys].concat());
    }

    /// Waits for `text`, and returns the screen.
    #[track_caller]
    pub(super) fn shows(&self, text: &str) -> String {
        wait_for(text, || {
            Some(self.ask(&["capture-pane", "-p"])).filter(|screen| screen.contains(text))
        })
    }

    pub(super) fn has_colour(&self) -> bool {
        let screen = self.ask(&["capture-pane", "-p", "-e"]);
        screen.split("\x1b[").skip(1).any(|code| code.starts_with('3') && !code.starts_with("39"))
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.ask(&["capture-pane", "-p"]));
        }
        self.ask(&["kill-server"]);
    }
}
