//! How gpuinv's programs print, log and exit.
//!
//! This crate serves those programs; its items are not an interface for others.
#![doc(hidden)]

mod details;
mod escape;
mod format;
pub mod human;
pub mod json;
mod markdown;
pub mod program;
mod spreadsheet;
mod stream;
mod token;
mod workload;

pub use details::{details, indented};
pub use escape::escape;
pub use format::{Format, Output, print};
pub use stream::RowStream;
pub use token::TokenOptions;
pub use workload::Workload;
