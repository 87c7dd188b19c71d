//! The background jobs.

pub(crate) mod caretaker;
pub(crate) mod chores;
pub(crate) mod retention;
pub(crate) mod webhook;
