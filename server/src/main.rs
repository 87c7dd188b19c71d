//! The `gpuinv-server` program.

use std::process::ExitCode;

use clap::Parser;
use gpuinv_server::{Server, ServerOptions};
use gpuinv_terminal::program;
use tracing::level_filters::LevelFilter;

/// Stores what gpuinv agents report, and answers questions about the fleet
#[derive(Parser)]
#[command(name = "gpuinv-server", version)]
#[command(after_help = "Examples:\n  gpuinv-server --data-dir /var/lib/gpuinv\n  \
                        gpuinv-server --database postgres://gpuinv@db/gpuinv")]
struct Arguments {
    #[command(flatten)]
    server: ServerOptions,
}

#[tokio::main]
async fn main() -> ExitCode {
    program::finish(serve(program::arguments()).await)
}

async fn serve(arguments: Arguments) -> anyhow::Result<ExitCode> {
    program::start_logging(LevelFilter::INFO)?;
    let server = Server::start(arguments.server).await?;
    server.run(program::stop_signal()?).await?;
    Ok(ExitCode::SUCCESS)
}
