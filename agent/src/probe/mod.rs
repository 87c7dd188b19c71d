//! Probes: child processes that run the vendor libraries, because those can crash and hang.
//!
//! # Invariants
//!
//! - The agent's own process never loads a vendor library.
//! - A [`Probe`] has at most one child. No new child starts until the old one has exited, so a hung
//!   driver cannot make processes pile up.
//! - One request is in flight at a time. Replies carry no id, so a caller must not cancel
//!   [`Probe::ask`] and then use the same child again.
//! - After a timeout, a crash or an unreadable reply the child is ended. The next request starts a
//!   new one.
//!
//! # Protocol
//!
//! The child is this executable, started as `gpuinv-agent __probe ROLE`; `probe_roles` lists the
//! roles. Its standard input is a Unix socket, used in both directions. Its standard output is
//! discarded, because drivers print to it. Each message is one line of JSON:
//!
//! ```text
//! parent: REQUEST             the role defines the type
//! child:  "Working"           zero or more times; each restarts the time limit
//! child:  {"Answer": ANSWER}  once; at most MAX_REPLY_BYTES
//! ```
//!
//! To end a child, the parent closes the socket, then sends SIGTERM, then SIGKILL, with
//! `EXIT_GRACE_PERIOD` between the steps. Both sides are the same build, so the protocol has no
//! versions.

mod child;

use std::{
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::{ExitStatus, Stdio},
    time::Duration,
};

pub(crate) use child::{Progress, Serve, serve, serve_if_asked};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::{Child, Command},
    task::JoinHandle,
    time::timeout,
};

use crate::observations::{Outcome, Status};

/// The first argument that makes the executable a probe. The second is its role.
const PROBE_ARGUMENT: &str = "__probe";
/// How long a probe gets to exit after its socket is closed, and again after SIGTERM.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: u64 = 16 << 20;

/// Environment variables that would hide GPUs from a probe.
const DEVICE_MASKS: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];

#[derive(Serialize, Deserialize)]
enum Reply<A> {
    /// One step is done, so the time limit starts again.
    Working,
    Answer(A),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("gave no answer within {0:?}")]
    TimedOut(Duration),
    #[error("{0}")]
    Failed(String),
    /// Ended by a signal that no fault of its own raises, as at a shutdown or for lack of memory.
    #[error("{0}")]
    Killed(String),
}

impl ProbeError {
    pub(crate) fn status(&self) -> Status {
        match self {
            Self::TimedOut(_) => Status::TimedOut,
            Self::Failed(_) | Self::Killed(_) => Status::Failed,
        }
    }

    pub(crate) fn outcome<T: Default>(&self, library: &str) -> Outcome<T> {
        Outcome::without_answer(self.status(), format!("{library} {self}"))
    }
}

/// Starts this executable in a role. The child dies with its parent.
pub(crate) fn command(role: &str) -> Command {
    // This path still works after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpuinv-agent").args([PROBE_ARGUMENT, role]);
    // Keep Ctrl-C from reaching the probe, or the agent would report it as crashed.
    command.process_group(0);
    for mask in DEVICE_MASKS {
        command.env_remove(mask);
    }
    command
}

/// A handle to one child process, which starts at the first request.
pub(crate) struct Probe {
    role: &'static str,
    environment: Vec<(&'static str, OsString)>,
    time_limit: Duration,
    running: Option<(Child, BufReader<UnixStream>)>,
    /// Waits for a child that is exiting. No new child starts until this is done.
    ending: Option<JoinHandle<Option<ExitStatus>>>,
}

impl Probe {
    pub(crate) fn new(role: &'static str, time_limit: Duration) -> Self {
        Self { role, environment: Vec::new(), time_limit, running: None, ending: None }
    }

    pub(crate) fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub(crate) async fn ask<A: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
    ) -> Result<A, ProbeError> {
        if !self.is_running() {
            if !self.has_ended().await {
                return Err(ProbeError::TimedOut(self.time_limit));
            }
            let started = self.spawn();
            self.running = Some(
                started.map_err(|error| ProbeError::Failed(format!("could not start: {error}")))?,
            );
        }
        let error = match self.exchange(request).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        self.close();
        if error.kind() == io::ErrorKind::TimedOut {
            return Err(ProbeError::TimedOut(self.time_limit));
        }
        let status =
            self.exit_status().await.filter(|_| error.kind() != io::ErrorKind::InvalidData);
        Err(match status {
            Some(status) if was_killed(status) => ProbeError::Killed(describe(status)),
            Some(status) => ProbeError::Failed(describe(status)),
            None => ProbeError::Failed(format!("gave an unreadable answer: {error}")),
        })
    }

    /// Tells the child to end, without waiting for it.
    pub(crate) fn close(&mut self) {
        if let Some((child, _socket)) = self.running.take() {
            self.ending = Some(tokio::spawn(end(child)));
        }
    }

    /// Waits briefly for a closed child to exit. Returns false if it is stuck in the kernel.
    pub(crate) async fn has_ended(&mut self) -> bool {
        self.exit_status().await;
        self.ending.is_none()
    }

    async fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = timeout(3 * EXIT_GRACE_PERIOD, self.ending.as_mut()?).await.ok()?;
        self.ending = None;
        status.ok()?
    }

    fn spawn(&self) -> io::Result<(Child, BufReader<UnixStream>)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = command(self.role);
        command
            .envs(self.environment.iter().cloned())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok((command.spawn()?, BufReader::new(UnixStream::from_std(ours)?)))
    }

    async fn exchange<A: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<A> {
        let (_, socket) = self.running.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        timeout(self.time_limit, socket.write_all(&line)).await??;
        loop {
            line.clear();
            let mut bounded = (&mut *socket).take(MAX_REPLY_BYTES);
            timeout(self.time_limit, bounded.read_until(b'\n', &mut line)).await??;
            if let Reply::Answer(answer) = serde_json::from_slice(&line)? {
                return Ok(answer);
            }
        }
    }
}

/// Ends a child whose socket is closed. A healthy one exits by itself. SIGTERM comes before SIGKILL
/// so that a driver can clean up.
async fn end(mut child: Child) -> Option<ExitStatus> {
    for signal in [Signal::TERM, Signal::KILL] {
        if let Ok(status) = timeout(EXIT_GRACE_PERIOD, child.wait()).await {
            return status.ok();
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // The signal can fail only if the child has just exited.
            let _ = kill_process(pid, signal);
        }
    }
    child.wait().await.ok()
}

fn was_killed(status: ExitStatus) -> bool {
    [Signal::KILL, Signal::TERM].iter().any(|signal| status.signal() == Some(signal.as_raw()))
}

fn describe(status: ExitStatus) -> String {
    let known = [(Signal::SEGV, "SIGSEGV"), (Signal::ABORT, "SIGABRT"), (Signal::KILL, "SIGKILL")];
    match status.signal() {
        None => format!("ended its process ({status})"),
        Some(number) => match known.iter().find(|(signal, _)| signal.as_raw() == number) {
            Some((_, name)) => format!("crashed ({name})"),
            None => format!("crashed (signal {number})"),
        },
    }
}
