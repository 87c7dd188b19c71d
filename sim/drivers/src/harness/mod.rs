//! What tests use: a fake machine, and ways to wait and to skip. It panics where a test should fail.
#![allow(clippy::unwrap_used)]

mod machine;
mod nvidia;
mod pci;
mod skipping;
mod waiting;
mod wall_clock;

pub use machine::Machine;
pub use nvidia::nvidia_uuid;
pub use pci::PciDevice;
pub use skipping::{has_program, skip};
pub use waiting::{wait_for, wait_until};
pub use wall_clock::WallClock;
