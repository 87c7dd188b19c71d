//! Standard output, whose reader may go away.

use std::{
    io::{self, Write},
    os::fd::AsFd,
};

use tokio::{io::Interest, net::unix::pipe::Sender};

use crate::{escape, progress};

/// The reader of standard output has closed the pipe. Any other broken pipe is a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    progress::end_for_answer();
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => io::Error::other(ClosedPipe),
        _ => error,
    })
}

/// Writes one line, with control characters escaped.
pub fn print_line(line: &str) -> io::Result<()> {
    print(&format!("{}\n", escape(line)))
}

/// Resolves when the reader of standard output has gone, for a program that may write nothing for a long time.
pub async fn reader_gone() {
    // The checked form would make writes non-blocking. A file is refused, and has no reader to lose.
    match io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked) {
        Ok(out) if out.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}
