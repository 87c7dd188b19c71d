//! The real `gpuinv-agent` on fake machines.
#![allow(clippy::unwrap_used)]

mod nvidia;
mod scan;
