//! The rules, tried without sockets or a database.

mod clocks;
mod identity;
mod intake;
mod selection;
