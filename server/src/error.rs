//! The errors that a request can get.

/// Why a request failed, with a message for the user. Each transport maps the variants to its own codes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) enum RequestError {
    Invalid(String),
    NotFound(String),
    /// The request is valid, but the present state does not allow it.
    Conflict(String),
    /// Another agent speaks for the node.
    NameTaken(String),
    /// No free GPUs meet the demand.
    NothingFits(String),
    RateLimited(String),
    Forbidden(String),
    /// The server cannot continue from the client's revision. The client must list again.
    OutOfRange(String),
    /// The server gave up on the call. The client may start it again.
    Aborted(String),
    /// The client has gone.
    Cancelled(String),
    /// The request may succeed later, or on another server.
    Unavailable(String),
    /// A fault in the server itself.
    Internal(String),
}
