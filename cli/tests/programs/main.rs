//! The real programs, run together as a user would run them.
#![allow(clippy::unwrap_used)]

mod auth;
mod bad_input;
mod bench;
mod compatibility;
mod dashboard;
mod diag;
mod durability;
mod exports;
mod http;
mod kubernetes;
mod main_job;
mod queries;
mod receiver;
mod reference;
mod scheduling;
mod support;
mod terminal;
mod up;
