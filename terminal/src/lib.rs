//! How gpuinv's programs print, log and exit.
//!
//! This crate serves those programs; its items are not an interface for others.
#![doc(hidden)]

mod details;
mod escape;
pub mod fit;
mod format;
pub mod human;
pub mod json;
mod markdown;
pub mod program;
pub mod progress;
mod spreadsheet;
mod stdout;
mod stream;
mod token;
pub mod tty;
mod workload;

pub use details::{details, indented};
pub use escape::escape;
pub use format::{Format, Output};
pub use stdout::{print, print_line, reader_gone};
pub use stream::RowStream;
pub use token::TokenOptions;
pub use workload::Workload;
