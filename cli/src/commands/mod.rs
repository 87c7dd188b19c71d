//! The `gpuinv` command line.

mod events;
mod export;
mod health;
mod leases;
mod list;
mod orders;
mod report;
mod run;
mod samples;
mod show;
#[cfg(test)]
mod tests;
mod top;
mod trust;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpuinv_terminal::progress;
pub(crate) use health::NAGIOS_UNKNOWN;

use crate::{client::Client, whereto::Whereto};

/// Which GPUs a cluster has, which can be trusted right now, and what changed
#[derive(Parser)]
#[command(name = "gpuinv", version)]
#[command(
    after_help = "A TARGET is a node, a host list such as gpu[01-16], NODE/PCI, NODE/INDEX, a UUID \
                        or a serial number.\n\nExamples:\n  gpuinv up --demo\n  gpuinv top\n  gpuinv health"
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    whereto: Whereto,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Up(Box<up::Up>),
    Nodes(list::Nodes),
    Gpus(list::Gpus),
    Top(top::Top),
    Fields(list::Fields),
    Show(show::Show),
    Samples(samples::Samples),
    Health(health::Health),
    Events(events::Events),
    Diff(events::Diff),
    Report(report::Report),
    Export(export::Export),
    Place(leases::Place),
    Lease(leases::Lease),
    Run(run::Run),
    Cordon(orders::Cordon),
    Uncordon(orders::Uncordon),
    Label(orders::Label),
    Expect(orders::Expect),
    Resolve(orders::Resolve),
    Retire(orders::Retire),
    Token(trust::Tokens),
    Login(trust::Login),
    Ca(trust::Ca),
}

impl Arguments {
    pub(crate) async fn execute(self) -> anyhow::Result<ExitCode> {
        let server_is_named = !self.whereto.servers.is_empty();
        let client = async {
            let accesses = self.whereto.accesses()?;
            progress::show("Waiting for the server");
            Client::connect(accesses).await
        };
        match self.command {
            Command::Up(up) => up.execute(server_is_named).await?,
            Command::Health(health) => return health.execute(client.await).await,
            Command::Run(run) => return run.execute(&client.await?).await,
            Command::Nodes(nodes) => nodes.execute(&client.await?).await?,
            Command::Gpus(gpus) => gpus.execute(&client.await?).await?,
            Command::Top(top) => top.execute(client).await?,
            Command::Fields(fields) => fields.execute(&client.await?).await?,
            Command::Show(show) => show.execute(&client.await?).await?,
            Command::Samples(samples) => samples.execute(&client.await?).await?,
            Command::Events(events) => events.execute(&client.await?).await?,
            Command::Diff(diff) => diff.execute(&client.await?).await?,
            Command::Report(report) => report.execute(&client.await?).await?,
            Command::Export(export) => return export.execute(&client.await?).await,
            Command::Place(place) => place.execute(&client.await?).await?,
            Command::Lease(lease) => lease.execute(&client.await?).await?,
            Command::Cordon(cordon) => cordon.execute(&client.await?).await?,
            Command::Uncordon(uncordon) => uncordon.execute(&client.await?).await?,
            Command::Label(label) => label.execute(&client.await?).await?,
            Command::Expect(expect) => expect.execute(&client.await?).await?,
            Command::Resolve(resolve) => resolve.execute(&client.await?).await?,
            Command::Token(tokens) => tokens.execute(&client.await?).await?,
            Command::Login(login) => login.execute(&self.whereto).await?,
            Command::Ca(ca) => ca.execute(&client.await?).await?,
            Command::Retire(retire) => retire.execute(&client.await?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
