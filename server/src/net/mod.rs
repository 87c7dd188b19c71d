//! Accepting connections, and the limits on them.

pub(crate) mod coalescing;
mod http_error;
pub(crate) mod listener;

pub(crate) use http_error::HttpError;
