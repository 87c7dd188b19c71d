//! Finds a node's GPUs through sysfs, NVML and OpenCL, and reports them to a gpuinv server.
//!
//! Data flows one way: `sources` give raw `observations`, `correlate` turns those into an inventory,
//! the `reporter` numbers messages into the `spool`, and the `uplink` sends them. The `collector` decides
//! when to read each source, the `agent` drives all this at each tick, and the `commands` are on top.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod background;
mod clock;
mod collector;
mod commands;
mod correlate;
mod daemon;

mod local;
mod observations;
mod options;
mod probe;
mod probe_roles;
mod recording;
mod report;
mod simulated;
mod sources;
mod tools;
mod whole_file;

pub use commands::{definition, main};
pub use daemon::{Agent, AgentOptions};
pub use local::{local_boot_id, local_gpu_uuids};
pub use probe_roles::serve_probe_if_asked;
pub use simulated::SimulatedNode;
