//! The `gpuinv-sim` program.

use std::{process::ExitCode, time::Duration};

use anyhow::{anyhow, ensure};
use clap::{Args, Parser, Subcommand};
use gpuinv_model::{
    limits::{check_node_name, parse_interval},
    text::counted,
    time::now_ms,
};
use gpuinv_program::{LogOptions, TokenOptions};
use gpuinv_proto::{
    Access, ServerUrl, status_cause,
    v1::{IdentifyRequest, Role, trust_service_client::TrustServiceClient},
};
use gpuinv_sim::{Bench, MAX_NODES, Simulation};
use tracing::level_filters::LevelFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulated GPU fleets, for trying a gpuinv server out and measuring it
#[derive(Parser)]
#[command(name = "gpuinv-sim", version)]
#[command(
    after_help = "Examples:\n  gpuinv-sim fleet --server localhost --token-file join.token --nodes 100\n  \
                  gpuinv-sim bench --quick"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Fleet(Fleet),
    Bench(Bench),
}

/// Have simulated nodes of 8 GPUs each report to a server, until stopped
#[derive(Args)]
#[command(
    after_help = "Example:\n  gpuinv-sim fleet --server localhost --token-file join.token --nodes 2000"
)]
struct Fleet {
    /// The server, as HOST or HOST:PORT; use commas for several that share a database
    #[arg(
        long = "server",
        env = "GPUINV_SERVER",
        value_name = "URL",
        value_delimiter = ',',
        required = true
    )]
    servers: Vec<ServerUrl>,
    #[command(flatten)]
    token: TokenOptions,
    /// How many nodes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_NODES)))]
    nodes: u32,
    /// Time between samples
    #[arg(long, env = "GPUINV_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = parse_interval)]
    interval: Duration,
    /// What the nodes' names start with
    #[arg(long, value_name = "TEXT", default_value = "sim", value_parser = parse_prefix)]
    prefix: String,
}

fn parse_prefix(prefix: &str) -> Result<String, String> {
    check_node_name(&format!("{prefix}{MAX_NODES}")).map(|()| prefix.to_owned())
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command } = gpuinv_program::arguments();
    gpuinv_program::finish(match command {
        Command::Fleet(fleet) => fleet.execute().await,
        Command::Bench(bench) => bench.execute().await,
    })
}

impl Fleet {
    async fn execute(self) -> anyhow::Result<ExitCode> {
        // Log errors only, or every node would repeat the same message about the server.
        LogOptions::default().start(LevelFilter::ERROR)?;
        gpuinv_program::raise_open_file_limit();
        let access = Access::new(self.servers, self.token.read()?);
        check_may_join(&access).await?;
        let stop = gpuinv_program::stop_signal()?;
        let mut simulation = Simulation::uniform(&access, &self.prefix, self.nodes, self.interval);
        simulation.tick(now_ms())?;
        let nodes = counted(self.nodes as usize, "simulated node");
        gpuinv_program::note(&format!("Reporting to {access} for {nodes}."));
        simulation.run(stop).await?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Checks the token first, because the nodes would retry a wrong one forever.
async fn check_may_join(access: &Access) -> anyhow::Result<()> {
    let mut trust = TrustServiceClient::new(access.connect().await?);
    let identity = trust.identify(IdentifyRequest {}).await;
    let token = identity.map_err(|status| anyhow!(status_cause(&status)))?.into_inner().token;
    let may_join = token.is_none_or(|token| matches!(token.role(), Role::Join | Role::Admin));
    ensure!(may_join, "simulated nodes need a token from `gpuinv token create --role join`");
    Ok(())
}
