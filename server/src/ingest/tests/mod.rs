//! The rules, tried without sockets or a database.

mod batch;
mod clocks;
mod identity;
mod selection;
