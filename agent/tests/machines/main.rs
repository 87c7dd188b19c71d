//! The real `gpuinv-agent` on fake machines.
#![allow(clippy::unwrap_used)]

mod activity;
mod addresses;
mod amd_and_intel;
mod amd_and_intel_processes;
mod clocks;
mod drivers;
mod error_counters;
mod faults;
mod identity;
mod installations;
mod node;
mod nvidia;
mod nvidia_health;
mod nvidia_processes;
mod omissions;
mod pause;
mod ports;
mod recordings;
mod recovery;
mod reporting;
mod support;
mod topology;
mod what_counts;
