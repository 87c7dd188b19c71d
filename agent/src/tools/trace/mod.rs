//! Logs one GPU's power and temperature while a command runs.

pub(crate) mod command;
mod log;
mod meter;
mod output;
mod summary;

/// What a meter read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub watts: Option<f64>,
    pub celsius: Option<f64>,
    /// The GPU's own energy counter.
    pub joules: Option<f64>,
}
