//! Runs a user's command, so that it gets signals and exits as it would if it ran alone.

mod supervisor;

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::process::ExitStatusExt,
    task::Poll,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    signal::unix::{self, SignalKind},
};

use gpuinv_terminal::progress;

use crate::{FAILED, is_ignored, note};

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

pub struct Workload {
    child: Child,
    listeners: Vec<(Signal, unix::Signal)>,
}

impl Workload {
    /// If it cannot start, this says why and gives the exit status that a shell would.
    pub fn start(
        program: &OsStr,
        arguments: &[OsString],
        environment: Vec<(String, String)>,
    ) -> Result<Self, u8> {
        Self::launch(Command::new(program).args(arguments).envs(environment))
    }

    fn launch(command: &mut Command) -> Result<Self, u8> {
        progress::end();
        Self::spawn(command).map_err(|error| {
            note(&format!(
                "error: cannot run '{}': {error}; check its name and mode",
                command.as_std().get_program().display()
            ));
            if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        })
    }

    fn spawn(command: &mut Command) -> io::Result<Self> {
        // Listening for an ignored signal would undo `nohup`, for the command too.
        let heeded = PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal));
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let listeners = heeded.map(listen).collect::<io::Result<_>>()?;
        Ok(Self { child: command.spawn()?, listeners })
    }

    /// The exit status as a shell gives it: 128 plus the number of a signal that ended the command.
    pub async fn wait(&mut self) -> io::Result<u8> {
        loop {
            let next_signal = std::future::poll_fn(|context| {
                let mut listeners = self.listeners.iter_mut();
                let came = listeners.find_map(|(signal, listener)| {
                    listener.poll_recv(context).is_ready().then_some(*signal)
                });
                came.map_or(Poll::Pending, Poll::Ready)
            });
            tokio::select! {
                status = self.child.wait() => {
                    let status = status?;
                    let code = status.code().or(status.signal().map(|signal| 128 + signal));
                    return Ok(code.map_or(FAILED, |code| code as u8));
                }
                signal = next_signal => self.pass_on(signal),
            }
        }
    }

    /// `None` once it has been waited for.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.try_into().ok()?)
    }

    fn pass_on(&self, signal: Signal) {
        // A terminal sends these to the command itself, and many programs take a second Ctrl-C for an
        // order to quit without cleaning up.
        if matches!(signal, Signal::INT | Signal::QUIT) && is_in_foreground() {
            return;
        }
        if let Some(pid) = self.pid() {
            // It can only fail because the command has just ended, or belongs to another user.
            let _ = kill_process(pid, signal);
        }
    }
}

/// Whether this process's group is the one that its terminal sends keys to.
fn is_in_foreground() -> bool {
    match &stat_fields("self")[..] {
        [_state, _parent, group, _session, _terminal, foreground, ..] => group == foreground,
        _ => false,
    }
}

/// The fields of `/proc/PROCESS/stat` that follow the name, which can hold any bytes.
fn stat_fields(process: &str) -> Vec<String> {
    let stat = fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    String::from_utf8_lossy(after_name).split_whitespace().map(str::to_owned).collect()
}
