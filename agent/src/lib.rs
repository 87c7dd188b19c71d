//! Finds a node's GPUs through sysfs, NVML and OpenCL, and reports them to a gpuinv server.
//!
//! Data flows one way, and `daemon` drives it at each tick:
//!
//! ```text
//! sources -> collector -> correlate -> report (spool -> uplink) -> server
//! ```
//!
//! - `sources` read the machine and return raw `observations`. Vendor libraries run in a `probe`.
//! - `collector` decides when each source is read.
//! - `correlate` joins the observations into one inventory.
//! - `report` numbers the messages, stores them and sends them.
//!
//! `tools` are one-shot commands, which this pipeline never imports. `commands` is the command
//! line.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod background;
mod clock;
mod collector;
mod commands;
mod correlate;
mod daemon;
mod job_files;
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
mod vanished_gpus;

pub use commands::{definition, main};
pub use daemon::{Agent, AgentOptions};
pub use local::{local_boot_id, local_gpu_uuids};
pub use probe_roles::serve_probe_if_asked;
pub use simulated::SimulatedNode;

/// Makes a property test try the same cases in every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
