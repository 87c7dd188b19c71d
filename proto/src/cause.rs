//! Why a connection or a call failed, in words for people.

use std::{error::Error, io};

use tonic::Status;

/// The innermost error's message. The outer ones of a transport error say only "transport error".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let cause = chain.last().unwrap_or(error);
    match cause.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe) => {
            "the connection was cut".to_owned()
        }
        _ => cause.to_string(),
    }
}

/// Why a call failed: the server's words, or else the connection's.
pub fn status_cause(status: &Status) -> String {
    match status.source() {
        Some(cause) => root_cause(cause),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}
