//! What a stream's terminal can do.

use std::{env, io::IsTerminal, os::fd::AsFd};

/// Whether it is a terminal that obeys escape sequences.
pub fn is_capable(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// An empty `NO_COLOR` counts as unset, as its convention has it.
pub fn takes_colour(stream: impl IsTerminal) -> bool {
    is_capable(stream) && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// `None` when it is no terminal.
pub(crate) fn width_of(stream: impl AsFd) -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(stream).ok()?;
    Some(size.ws_col.into()).filter(|&width| width > 0)
}
