//! Accepting connections, and the limits on them.

pub(crate) mod coalescing;
pub(crate) mod listener;
