//! `gpuinv-agent diag`: tests GPUs by using them.
//!
//! ```text
//! command -> targets -> runner -> a session for each GPU -> protocol -> child (OpenCL)
//!                         |              ^
//!                         +-> monitor ---+  samples, processes and Xids
//! ```
//!
//! # Invariants
//!
//! - Each GPU has a child process of its own, so a hang or a crash costs only that GPU.
//! - Every target gets one [`result::TestResult`] for each test, whatever happens.
//! - A child is killed, and not asked to stop, so the GPU is free even if the driver is stuck.
//! - The right answer always comes from the host.

mod child;
pub(crate) mod command;
mod conditions;
mod handover;
mod in_use;
mod monitor;
mod output;
mod plan;
#[cfg(feature = "planted-faults")]
mod planted;
mod protocol;
mod runner;
mod session;
mod siblings;
mod targets;

pub(crate) use child::serve;
pub(crate) use protocol::ROLE;

use crate::observations::test_result as result;
