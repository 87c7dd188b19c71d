//! The rules, tried without sockets or a database.

mod identity;
mod intake;
mod selection;
