//! How a result becomes an exit status.

use std::{
    io,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::log::note;
use gpuinv_terminal::{ClosedPipe, json, progress};

/// Set by `-o json` and `-o jsonl`.
pub(crate) static ERRORS_ARE_JSON: AtomicBool = AtomicBool::new(false);

/// The exit status of any error but [`NotFound`] and [`NothingFits`].
pub const FAILED: u8 = 2;

/// There is no such target. It gives exit status 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

/// The GPUs that were asked for are not free. It gives exit status 1 too.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NothingFits(pub String);

/// An error whose later lines point at a place in what was typed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Pointed(pub String);

/// Turns a command's result into its exit status, and says what went wrong.
pub fn finish(result: anyhow::Result<ExitCode>) -> ExitCode {
    progress::end();
    result.unwrap_or_else(|error| report(error).into())
}

/// A check keeps its exit status even if standard output is closed. Other commands then exit with 0.
pub fn verdict(printed: anyhow::Result<()>, status: u8) -> anyhow::Result<ExitCode> {
    match printed {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(status.into()),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(io::Error::get_ref).is_some_and(|it| it.is::<ClosedPipe>())
}

/// Says what went wrong, and returns the usual exit status for it.
pub fn report(error: anyhow::Error) -> u8 {
    if is_closed_pipe(&error) {
        return 0;
    }
    print_error(&format!("{error:#}"), if error.is::<Pointed>() { 3 } else { 1 });
    if error.is::<NotFound>() || error.is::<NothingFits>() { 1 } else { FAILED }
}

/// People get the message on this many lines at most.
pub(crate) fn print_error(message: &str, lines: usize) {
    if ERRORS_ARE_JSON.load(Relaxed) {
        note(json::error(message).trim_end());
    } else {
        format!("error: {message}").splitn(lines, '\n').for_each(note);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_closed_pipe_of_standard_output_is_no_error() {
        assert!(is_closed_pipe(&io::Error::other(ClosedPipe).into()));
        assert!(!is_closed_pipe(&io::Error::from(io::ErrorKind::BrokenPipe).into()));
    }
}
