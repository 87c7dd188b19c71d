//! The `gpuinv` command line.

mod list;
mod samples;
mod show;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpuinv_proto::ServerUrl;

use crate::client::Client;

/// Which GPUs a cluster has, which can be trusted right now, and what changed
#[derive(Parser)]
#[command(name = "gpuinv", version)]
#[command(
    after_help = "A TARGET is a node, a host list such as gpu[01-16], NODE/PCI, NODE/INDEX, a UUID \
                        or a serial number.\n\nTo try it out:\n  gpuinv up --demo"
)]
pub(crate) struct Arguments {
    /// The server, as HOST, HOST:PORT or http://HOST:PORT [default: that of `gpuinv up`, or localhost]
    #[arg(long, global = true, env = "GPUINV_SERVER", value_name = "URL", display_order = 100)]
    server: Option<ServerUrl>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Up(Box<up::Up>),
    Nodes(list::Nodes),
    Gpus(list::Gpus),
    Show(show::Show),
    Samples(samples::Samples),
}

impl Arguments {
    pub(crate) async fn execute(self) -> anyhow::Result<ExitCode> {
        let client = Client::connect(self.server);
        match self.command {
            Command::Up(up) => up.execute().await?,
            Command::Nodes(nodes) => nodes.execute(&client.await?).await?,
            Command::Gpus(gpus) => gpus.execute(&client.await?).await?,
            Command::Show(show) => show.execute(&client.await?).await?,
            Command::Samples(samples) => samples.execute(&client.await?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
