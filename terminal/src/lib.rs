//! How gpuinv's programs print: tables, JSON, CSV and progress.
//!
//! This crate serves those programs; its items are not an interface for others.
#![doc(hidden)]

mod details;
mod encoder;
mod escape;
pub mod fit;
mod format;
pub mod human;
pub mod json;
pub mod markdown;
pub mod progress;
mod spreadsheet;
mod stdout;
mod stream;
pub mod tty;

pub use details::{details, indented};
pub use encoder::{Encoding, RowEncoder, write_document};
pub use escape::escape;
pub use format::{Format, Output};
pub use stdout::{ClosedPipe, print, print_line, reader_gone};
pub use stream::RowStream;
