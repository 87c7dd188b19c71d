//! `gpuinv-kube`, which tells Kubernetes what gpuinv knows.
//!
//! ```text
//! server ─────────────► fleet ───┐                       ┌─► kubernetes::write ─► API server
//!                                ├─► plan ─► controller ─┤
//! kubernetes::watch ──► cluster ─┘                       └─► declarations ──────► gpuinv server
//! ```
//!
//! `fleet`, `cluster` and `plan` do no I/O. The controller stores nothing of its own: what it has
//! written is in the cluster, so a restart repeats nothing.

mod cluster;
mod controller;
mod declarations;
mod fleet;
mod kubernetes;
mod plan;
mod server;
mod tokens;

use std::process::ExitCode;

use clap::{Parser, Subcommand, builder::BoolishValueParser};
use gpuinv_client::ConnectionArgs;
use gpuinv_program::LogOptions;
use tracing::level_filters::LevelFilter;

use crate::plan::TaintLimit;

/// Keeps the condition GpuinvHealthy, events and labels on each Kubernetes node that has GPUs
///
/// It finds the cluster as kubectl does: by KUBECONFIG, ~/.kube/config or its pod's service account.
#[derive(Parser)]
#[command(name = "gpuinv-kube", version)]
#[command(after_help = "Examples:\n  gpuinv-kube --server head --taint --dry-run\n  \
                        gpuinv-kube --server head --token-file scheduler.token --taint")]
struct Arguments {
    /// Keep new pods off GPUs that are unhealthy or cordoned. Without this, earlier taints are removed
    #[arg(long, env = "GPUINV_TAINT", value_parser = BoolishValueParser::new())]
    taint: bool,
    /// Add no taint that would take more than this share of the GPUs out; for a failure, cordons do not count. One node is always allowed
    #[arg(long, env = "GPUINV_MAX_TAINTED", value_name = "PERCENT", default_value = "20%")]
    max_tainted: TaintLimit,
    /// Print each change as it becomes due, and make none
    #[arg(long, global = true, env = "GPUINV_KUBE_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    log: LogOptions,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Remove gpuinv's conditions, labels and taints from the cluster. Stop the controller first
    #[command(after_help = "Example:\n  gpuinv-kube cleanup --dry-run")]
    Cleanup,
    Tokens(tokens::Tokens),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    gpuinv_program::finish(run(gpuinv_program::arguments()).await.map(|()| ExitCode::SUCCESS))
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { taint, max_tainted, dry_run, connection, log, command } = arguments;
    log.start(LevelFilter::INFO)?;
    let stop = gpuinv_program::stop_signal()?;
    let client = kubernetes::connect().await?;
    match command {
        Some(Command::Cleanup) => tokio::select! {
            done = controller::clean_up(client, dry_run) => done,
            () = stop => anyhow::bail!("interrupted"),
        },
        Some(Command::Tokens(tokens)) => tokio::select! {
            done = tokens.execute(client, &connection, dry_run) => done,
            () = stop => anyhow::bail!("interrupted"),
        },
        None => {
            let limit = taint.then_some(max_tainted);
            tokio::select! {
                failed = controller::run(client, &connection, limit, dry_run) => failed,
                () = stop => Ok(()),
            }
        }
    }
}
