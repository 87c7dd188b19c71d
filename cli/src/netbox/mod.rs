//! Keeps each GPU as a module of its device in NetBox.
//!
//! [`Records::fetch`] reads NetBox, [`plan`] compares that with the fleet and does no I/O, and
//! [`apply`] writes.
//!
//! # Invariants
//!
//! - Only modules and bays with the tag [`TAG`] are changed.
//! - No module is deleted, because NetBox would delete with it all that people have attached.
//! - NetBox holds all the state, so the next run finishes one that was cut short.

mod api;
mod apply;
mod matching;
mod model;
mod plan;
mod records;
#[cfg(test)]
mod tests;

pub(crate) use api::Api;
pub(crate) use apply::apply;
pub(crate) use matching::Host;
pub(crate) use plan::{Action, Entry, plan};
pub(crate) use records::Records;

/// The slug of the tag on each module and bay that gpuinv has made.
const TAG: &str = "gpuinv";
