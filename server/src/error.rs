//! The errors that a request can get.

/// Why a request is not met.
#[derive(Debug, PartialEq)]
pub(crate) enum RequestError {
    Invalid(String),
    NotFound(String),
    /// Not as things stand.
    Conflict(String),
    NothingFits(String),
    Forbidden(String),
}
