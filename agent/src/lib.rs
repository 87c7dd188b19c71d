//! Finds a node's GPUs through sysfs, NVML and OpenCL, and reports them to a gpuinv server.
//!
//! Data flows one way: `sources` give raw `observations`, `correlate` turns those into an inventory,
//! the `reporter` numbers messages into the `spool`, and the `uplink` sends them.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod agent;
mod clock;
mod collector;
mod commands;
mod control;
mod correlate;
mod credential;
mod features;
mod job;
mod observations;
mod probe;
mod recording;
mod reporter;
mod selection;
mod simulated;
mod sources;
mod spool;
mod standing;
mod state_dir;
mod storms;
mod trace;
mod uplink;

pub use agent::{Agent, AgentOptions};
pub use commands::{definition, main};
pub use probe::serve_if_asked as serve_probe_if_asked;
pub use simulated::SimulatedNode;
