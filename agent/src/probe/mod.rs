//! Child processes for the vendor libraries, which crash and hang.
//!
//! A probe is this same executable. It takes requests and gives answers as lines of JSON on a socket
//! that is its standard input; its standard output is no use, because drivers print to it.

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
/// Time that a probe gets to end by itself, and then again after SIGTERM.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: u64 = 16 << 20;

/// Each of these would hide GPUs from a probe.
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
}

impl ProbeError {
    pub(crate) fn status(&self) -> Status {
        match self {
            Self::TimedOut(_) => Status::TimedOut,
            Self::Failed(_) => Status::Failed,
        }
    }

    pub(crate) fn outcome<T: Default>(&self, library: &str) -> Outcome<T> {
        Outcome::without_answer(self.status(), format!("{library} {self}"))
    }
}

/// Room for one child process, which is started when it is first asked something.
pub(crate) struct Probe {
    role: &'static str,
    environment: Vec<(&'static str, OsString)>,
    time_limit: Duration,
    running: Option<(Child, BufReader<UnixStream>)>,
    /// A child that was told to end. No other starts until it has.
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
        Err(ProbeError::Failed(match self.exit_status().await {
            Some(status) if error.kind() != io::ErrorKind::InvalidData => describe(status),
            _ => format!("gave an unreadable answer: {error}"),
        }))
    }

    /// Tells the child to end, without waiting for it.
    pub(crate) fn close(&mut self) {
        if let Some((child, _socket)) = self.running.take() {
            self.ending = Some(tokio::spawn(end(child)));
        }
    }

    /// Waits a moment for a closed child. False if it is stuck in the kernel.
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
        // This path still works after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("gpuinv-agent")
            .args([PROBE_ARGUMENT, self.role])
            .envs(self.environment.iter().cloned())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C is for the agent, which would otherwise report its probes as crashed.
            .process_group(0);
        for mask in DEVICE_MASKS {
            command.env_remove(mask);
        }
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

/// The closed socket ends a healthy child. SIGTERM comes before SIGKILL so that a driver may clean up.
async fn end(mut child: Child) -> Option<ExitStatus> {
    for signal in [Signal::TERM, Signal::KILL] {
        if let Ok(status) = timeout(EXIT_GRACE_PERIOD, child.wait()).await {
            return status.ok();
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It can only fail because the child has just ended.
            let _ = kill_process(pid, signal);
        }
    }
    child.wait().await.ok()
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
