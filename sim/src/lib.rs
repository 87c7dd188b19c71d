//! Simulated GPU fleets. Their nodes report through the agent's own correlation, spool and uplink.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod bench;
mod card;
mod demo;
mod diag;
mod job;
mod life;
mod machine;
mod prolog;
mod recording;
mod sensors;
mod shapes;
mod simulation;
mod trouble;
mod workload;

pub use bench::Bench;
pub use demo::demo;
pub use simulation::{MAX_NODES, Simulation};
pub use trouble::Trouble;
