//! The vocabulary that gpuinv's agent, server and command line share.
//!
//! This crate is internal to those programs, and has no stable API.
#![doc(hidden)]

pub mod answers;
pub mod assets;
pub mod dates;
pub mod diag;
#[cfg(feature = "docs")]
pub mod docs;
pub mod fields;
pub mod hostlist;
mod latest;
pub mod limits;
mod metric;
pub mod names;
mod obstacles;
mod pci;
pub mod ranges;
pub mod slurm;
mod target;
pub mod text;
pub mod tick;
pub mod time;
pub mod topology;
mod value;
pub mod varint;
mod wire;

pub use latest::{DeviceValues, Latest};
pub use metric::{DeviceClass, Metric, MetricKind, Readings, THROTTLE_REASONS};
pub use obstacles::Obstacles;
pub use pci::PciAddress;
pub use target::{GpuLocator, Target};
pub use value::{Column, SortOrder, Table, Value, ValueType};
pub use wire::RowWriter;
