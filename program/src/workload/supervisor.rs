//! A process between a program and its command, which kills the command and all its descendants if the
//! program is killed. The kernel can do that only for a direct child.
//!
//! The command stays in the program's process group, so the terminal's keys and job control reach it.
//! The supervisor leaves that group, so it outlives a signal to the whole job.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io, process, thread,
    time::Duration,
};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, setsid, waitpid,
};
use tokio::{
    process::Command,
    signal::unix::{self, SignalKind},
};

use super::{Workload, stat_fields};
use crate::{FAILED, note};

/// The first argument of a supervisor. The program's process id and the command follow.
const FLAG: &str = "--supervise-for";
const KILLED: u8 = 128 + 9;
const KILL_EVERY: Duration = Duration::from_millis(10);

impl Workload {
    /// As [`Workload::start`], for a command that must not outlive this program. The program's `main` must
    /// begin with [`Workload::supervise_if_asked`].
    pub fn start_supervised(
        program: &OsStr,
        arguments: &[OsString],
        environment: Vec<(String, String)>,
    ) -> Result<Self, u8> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("supervisor").args([FLAG, &process::id().to_string()]);
        Self::launch(command.arg(program).args(arguments).envs(environment))
    }

    /// Does not return if this process was started as a supervisor.
    pub fn supervise_if_asked() {
        let arguments = Vec::from_iter(env::args_os());
        let [_, flag, parent, program, arguments @ ..] = &arguments[..] else { return };
        if flag != FLAG {
            return;
        }
        let parent = parent.to_str().and_then(|id| Pid::from_raw(id.parse::<i32>().ok()?.max(0)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let status = runtime.and_then(|it| it.block_on(supervise(parent, program, arguments)));
        let failed = |error| {
            note(&format!("error: cannot supervise '{}': {error}", program.display()));
            FAILED
        };
        process::exit(status.unwrap_or_else(failed).into())
    }
}

async fn supervise(parent: Option<Pid>, program: &OsStr, arguments: &[OsString]) -> io::Result<u8> {
    // Descendants that lose their parents become children of this process, whatever their session.
    set_child_subreaper(Some(getpid()))?;
    // SIGCHLD is also the parent-death signal, so one handler sees both exits.
    let mut ended = unix::signal(SignalKind::child())?;
    set_parent_process_death_signal(Some(Signal::CHILD))?;
    if getppid() != parent {
        return Ok(KILLED);
    }
    let mut workload = match Workload::launch(dying_with_parent(program).args(arguments)) {
        Ok(workload) => workload,
        Err(status) => return Ok(status),
    };
    // It fails only for a group's leader, which this is not.
    let _ = setsid();
    let command = workload.pid();
    let mut status = Ok(KILLED);
    while getppid() == parent {
        tokio::select! {
            waited = workload.wait() => {
                status = waited;
                break;
            }
            _ = ended.recv() => children().filter(|&child| Some(child) != command).for_each(reap),
        }
    }
    // When the whole job is killed, the command may end before the parent does.
    if getppid() != parent || !status.as_ref().is_ok_and(|&status| status != KILLED) {
        kill_descendants();
    }
    status
}

/// In case the supervisor is killed too.
#[allow(unsafe_code)]
fn dying_with_parent(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure makes one system call and allocates nothing, as it must between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// Each round makes orphans of the next generation. Another user's processes cannot be killed, and stay.
fn kill_descendants() {
    loop {
        let killed =
            Vec::from_iter(children().filter(|&it| kill_process(it, Signal::KILL).is_ok()));
        if killed.is_empty() {
            return;
        }
        thread::sleep(KILL_EVERY);
        killed.into_iter().for_each(reap);
    }
}

fn reap(child: Pid) {
    // Do not block: the killed child may not have exited yet.
    let _ = waitpid(Some(child), WaitOptions::NOHANG);
}

fn children() -> impl Iterator<Item = Pid> {
    let own = process::id().to_string();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let is_child = move |id: &i32| stat_fields(&id.to_string()).get(1) == Some(&own);
    ids.filter(is_child).filter_map(Pid::from_raw)
}
