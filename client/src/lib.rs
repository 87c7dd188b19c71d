//! Finds a gpuinv server, calls it, and moves to another when it fails.
//!
//! This crate serves gpuinv's programs; its items are not an interface for others.
#![doc(hidden)]

mod calls;
mod connection_args;
pub mod saved;

pub use calls::{Client, Outage};
pub use connection_args::ConnectionArgs;
