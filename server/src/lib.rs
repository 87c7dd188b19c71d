//! Stores what gpuinv agents report, and answers questions about the fleet.
//!
//! `api` is thin. The rules are plain functions in `fleet`, `health`, `orders` and `placement`, which the
//! `writer` runs inside a transaction of the `store`. `query` reads, and `series` packs samples.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod api;
mod auth;
mod clock;
mod commands;
mod error;
mod health;
mod ingest;
mod net;
mod ops;
mod options;
mod placement;
mod policy;
mod query;
mod series;
mod server;
mod state;
mod store;
mod tasks;
#[cfg(test)]
mod testing;

pub use auth::ADMIN_TOKEN_FILE;
pub use commands::{definition, main};
pub use options::ServerOptions;
pub use server::Server;
