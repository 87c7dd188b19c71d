//! The child's side of the probe protocol, which the parent module describes.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process,
};

use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use serde::{Serialize, de::DeserializeOwned};

use super::{PROBE_ARGUMENT, Reply};

/// The main loop of a probe. It returns when the socket is closed.
pub(crate) type Serve = fn() -> io::Result<()>;

/// If the process was started as a probe, serves its role and exits. Otherwise it returns at once.
pub(crate) fn serve_if_asked(roles: &[(&str, Serve)]) {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != PROBE_ARGUMENT) {
        return;
    }
    // Die with the parent, write no core file when a driver crashes, and show a name in `top`. A
    // sandbox may refuse these calls, and the probe works without them.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = rustix::thread::set_name(c"gpuinv-probe");

    let role = arguments.next().unwrap_or_default();
    let served =
        roles.iter().find(|(name, _)| role == *name).is_some_and(|(_, serve)| serve().is_ok());
    process::exit(if served { 0 } else { 2 })
}

/// Tells the parent that a step is done, which restarts the time limit.
pub(crate) struct Progress<'a>(&'a UnixStream);

impl Progress<'_> {
    pub(crate) fn step(&self) {
        // If the parent is gone, sending the answer will fail too.
        let _ = send(self.0, &Reply::<()>::Working);
    }
}

/// Answers requests until the parent closes the socket.
pub(crate) fn serve<Q: DeserializeOwned, A: Serialize>(
    mut answer: impl FnMut(Q, &Progress) -> A,
) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    for line in BufReader::new(&socket).lines() {
        let answer = answer(serde_json::from_str(&line?)?, &Progress(&socket));
        send(&socket, &Reply::Answer(answer))?;
    }
    Ok(())
}

fn send(mut socket: &UnixStream, reply: &Reply<impl Serialize>) -> io::Result<()> {
    let mut line = serde_json::to_vec(reply)?;
    line.push(b'\n');
    socket.write_all(&line)
}
