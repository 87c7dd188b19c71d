//! The `gpuinv-agent` command line.

mod health;
mod job;
mod pause;
mod record;
mod run;
mod scan;
mod topology;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpuinv_terminal::progress;

use crate::tools::{check, diag, features, opencl, trace};

/// Finds this machine's GPUs through sysfs, NVML and OpenCL, and reports them to a gpuinv server
#[derive(Parser)]
#[command(name = "gpuinv-agent", version)]
#[command(after_help = "Examples:\n  gpuinv-agent scan\n  \
                        gpuinv-agent run --server head --token-file join.token")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Scan(scan::Scan),
    Run(run::Run),
    Opencl(opencl::Opencl),
    Check(check::Check),
    Diag(diag::command::Diag),
    Features(features::command::Features),
    Trace(trace::command::Trace),
    Record(record::Record),
    Health(health::Health),
    Job(job::Job),
    Pause(pause::Pause),
    Resume(pause::Resume),
}

/// The commands and flags of `gpuinv-agent`.
pub fn definition() -> clap::Command {
    gpuinv_program::definition::<Arguments>()
}

/// Runs the `gpuinv-agent` program.
pub fn main() -> ExitCode {
    crate::serve_probe_if_asked();
    let status_of_mistake = match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        // To these commands the usual status for errors means a critical node.
        Some("health" | "diag") => health::UNKNOWN,
        // A Prolog that fails drains the node.
        Some("job") => 0,
        _ => 2,
    };
    let Arguments { command } = gpuinv_program::arguments_or_exit(status_of_mistake);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    gpuinv_program::finish(runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command.execute());
        // A read that is stuck in the kernel must not keep the program from ending.
        runtime.shutdown_background();
        result
    }))
}

impl Command {
    async fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(_) | Self::Job(_) => {}
            Self::Health(_) | Self::Pause(_) | Self::Resume(_) => {
                progress::show("Asking the agent")
            }
            _ => progress::show("Asking the drivers"),
        }
        match self {
            Self::Scan(scan) => scan.execute().await?,
            Self::Run(run) => run.execute().await?,
            Self::Opencl(opencl) => opencl.execute().await?,
            Self::Check(check) => check.execute().await?,
            Self::Diag(diag) => return Ok(diag.execute().await),
            Self::Features(features) => features.execute().await?,
            Self::Trace(trace) => return trace.execute().await,
            Self::Record(record) => record.execute().await?,
            Self::Health(health) => return Ok(health.execute().await),
            Self::Job(job) => job.execute().await,
            Self::Pause(pause) => pause.execute().await?,
            Self::Resume(resume) => resume.execute().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
