//! The real programs, run together as a user would run them.
#![allow(clippy::unwrap_used)]

mod bad_input;
mod main_job;
mod support;
mod up;
