//! The rules, tried without sockets or a database.

mod batch;
mod clocks;
mod diag_runs;
mod identity;
mod selection;
