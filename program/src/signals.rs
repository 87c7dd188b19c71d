//! The signals that ask a program to end.

use std::{fs, future::pending, io};

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Starts to listen for SIGINT and SIGTERM at once, and resolves at the first.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Starts to listen for the terminal's closing, for a program that must clean up then. Under `nohup`
/// it never resolves.
pub fn hangup_signal() -> io::Result<impl Future<Output = ()>> {
    let listener = (!is_ignored(Signal::HUP)).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        match listener {
            Some(mut hangup) => hangup.recv().await.unwrap_or_default(),
            None => pending().await,
        }
    })
}

/// Whether the program was started with this signal ignored, which listening for it would undo.
pub(crate) fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    // The lowest bit is signal 1.
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}
