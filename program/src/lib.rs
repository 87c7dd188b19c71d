//! What every program does at its start and end: flags, logs, files, signals and the exit status.
//!
//! This crate serves gpuinv's programs; its items are not an interface for others.
#![doc(hidden)]

mod arguments;
mod exit;
mod files;
mod help;
mod log;
mod manual;
mod signals;
mod system;
mod token;
mod workload;

pub use arguments::{arguments, arguments_or_exit, definition};
pub use exit::{FAILED, NotFound, NothingFits, Pointed, finish, report as report_error, verdict};
pub use files::{data_home, replace_file, write_secret};
pub use help::grouped_help;
pub use log::{LogOptions, note};
pub(crate) use signals::is_ignored;
pub use signals::{hangup_signal, stop_signal};
pub use system::{hostname, raise_open_file_limit};
pub use token::TokenOptions;
pub use workload::Workload;
