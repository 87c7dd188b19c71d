//! The vocabulary that gpuinv's agent, server and command line share.
//!
//! This crate serves those programs; its items are not an interface for others.
#![doc(hidden)]

#[cfg(feature = "docs")]
pub mod docs;
pub mod fields;
pub mod hostlist;
pub mod limits;
mod metric;
pub mod names;
mod obstacles;
mod pci;
pub mod ranges;
mod target;
pub mod text;
pub mod tick;
pub mod time;
pub mod topology;
mod value;

pub use metric::{Metric, Readings, THROTTLE_REASONS};
pub use obstacles::Obstacles;
pub use pci::PciAddress;
pub use target::{GpuPlace, Target};
pub use value::{Column, Table, Value, ValueType};
