//! Stores what gpuinv agents report, and answers questions about the fleet.
//!
//! A request passes `net`, `auth` and `api` to reach `service`, which has each read and write once. The rules are
//! pure functions in `ingest`, `health`, `ops` and `placement`. They change a draft of the `state`, which the
//! writer commits to the `store`. `query` reads, `series` packs samples, and `tasks` are the background jobs.
//!
//! This library serves gpuinv's own programs; its items are not an interface for others.
#![doc(hidden)]

mod api;
mod assets;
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
mod service;
mod state;
mod store;
mod tasks;
#[cfg(test)]
mod testing;

pub use commands::{definition, main};
pub use options::ServerOptions;
pub use server::Server;
