//! Stores what gpuinv agents report, and answers questions about the fleet.
//!
//! `api` is thin. The rules are plain functions in `fleet`, `health`, `orders` and `placement`, which the
//! `writer` runs inside a transaction of the `store`. `query` reads, and `series` packs samples.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod api;
mod caretaker;
mod chores;
mod clock;
mod commands;
mod fleet;
mod health;
mod options;
mod orders;
mod placement;
mod policy;
mod query;
mod readiness;
mod retention;
mod rounds;
mod series;
mod server;
mod shared;
mod statistics;
mod store;
mod trust;
mod webhook;
mod writer;

pub use commands::{definition, main};
pub use options::ServerOptions;
pub use server::Server;
pub use trust::ADMIN_TOKEN_FILE;
