//! Stores what gpuinv agents report, and answers questions about the fleet.
//!
//! `api` is thin. The rules are plain functions in `fleet`, which the `writer` runs inside a
//! transaction of the `store`. `series` packs samples.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod api;
mod caretaker;
mod fleet;
mod options;
mod series;
mod server;
mod store;
mod writer;

pub use options::ServerOptions;
pub use server::Server;
