//! The SQL schema of a gpuinv store. A server applies it as it starts.
//!
//! This crate serves gpuinv's server; its items are not an interface for others.
#![doc(hidden)]

use sqlx::migrate::Migrator;

pub static SQLITE: Migrator = sqlx::migrate!("./sqlite");
pub static POSTGRES: Migrator = sqlx::migrate!("./postgres");
