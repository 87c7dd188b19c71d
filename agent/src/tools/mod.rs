//! The one-shot tools: `opencl`, `check`, `diag`, `features` and `trace`.
//!
//! A tool may use the sources, the collector and correlation. None of those, nor the daemon, may use a tool.

pub(crate) mod check;
pub(crate) mod diag;
pub(crate) mod features;
pub(crate) mod opencl;
pub(crate) mod opencl_probe;
mod selection;
pub(crate) mod trace;
