//! What a program says on standard error.

use std::{
    env,
    io::{self, Write},
};

use anyhow::Context;
use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use gpuinv_terminal::{escape, progress, tty};

/// One line on standard error, for people.
pub fn note(line: &str) {
    // If standard error is closed, the failure cannot be reported anywhere.
    progress::aside(|| drop(writeln!(io::stderr(), "{}", escape(line))));
}

#[derive(Args, Clone, Copy, Default)]
pub struct LogOptions {
    /// How to write the log. GPUINV_LOG sets its level
    #[arg(long, env = "GPUINV_LOG_FORMAT", value_name = "FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogOptions {
    /// Logs to standard error, at the level that `GPUINV_LOG` names or else at `default`.
    pub fn start(self, default: LevelFilter) -> anyhow::Result<()> {
        let level = match env::var("GPUINV_LOG") {
            Ok(level) if !level.is_empty() => level
                .parse()
                .ok()
                .context("GPUINV_LOG must be off, error, warn, info, debug or trace")?,
            _ => default,
        };
        let colour = tty::takes_colour(io::stderr());
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(colour).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let ours = Targets::new().with_target("gpuinv", level);
        Ok(tracing_subscriber::registry().with(lines).with(ours).try_init()?)
    }
}
