//! Turns what agents send into changes of the state. Nothing here does I/O or reads a clock.

pub(crate) mod backfill;
pub(crate) mod batch;
pub(crate) mod busy;
pub(crate) mod diag_runs;
pub(crate) mod faults;
mod gaps;
pub(crate) mod identity;
pub(crate) mod inventory;
pub(crate) mod jobs;
pub(crate) mod last_known;
pub(crate) mod location;
pub(crate) mod name_conflicts;
mod ports;
pub(crate) mod staleness;
#[cfg(test)]
mod tests;
pub(crate) mod validate;
