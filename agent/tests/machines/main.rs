//! The real `gpuinv-agent` on fake machines.
#![allow(clippy::unwrap_used)]

mod addresses;
mod amd_and_intel;
mod clocks;
mod drivers;
mod faults;
mod identity;
mod installations;
mod node;
mod nvidia;
mod omissions;
mod pause;
mod recordings;
mod recovery;
mod reporting;
mod support;
mod topology;
mod what_counts;
