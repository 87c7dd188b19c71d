//! The `gpuinv` command line.

mod audit;
mod ca;
mod cordon;
mod demand_args;
mod diag;
mod diff;
mod events;
mod expect;
mod export;
mod fields;
mod health;
mod import;
mod jobs;
mod label;
mod lease;
mod list;
mod login;
mod place;
mod rename;
mod report;
mod resolve;
mod retire;
mod rule;
mod run;
mod samples;
mod show;
mod sync;
#[cfg(test)]
mod tests;
mod token;
mod top;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand, builder::StyledStr};
use gpuinv_client::{Client, ConnectionArgs};
use gpuinv_terminal::progress;

/// Which GPUs a cluster has, which can be trusted right now, and what changed
#[derive(Parser)]
#[command(name = "gpuinv", version, help_template = help_template())]
#[command(
    after_help = "A TARGET is a node, a host list such as gpu[01-16], NODE/PCI, NODE/INDEX, a UUID \
                  or a serial number.\n\n\
                  The exit status is 0 when done, 1 if nothing fits or there is no such target, and \
                  2 for any other error.\n\n\
                  Examples:\n  gpuinv up --demo\n  gpuinv top\n  gpuinv health"
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(subcommand)]
    command: Command,
}

const GROUPS: [(&str, &str); 5] = [
    ("Inventory", "nodes gpus ports show top fields samples events diff report"),
    ("Health", "health diag cordon uncordon resolve rule"),
    ("Job", "jobs job place lease run"),
    ("Asset", "label import audit expect retire rename export sync"),
    ("Setup", "up login token ca completions man"),
];

fn help_template() -> StyledStr {
    gpuinv_program::grouped_help(
        Command::augment_subcommands(clap::Command::new("gpuinv")),
        &GROUPS,
    )
}

#[derive(Subcommand)]
enum Command {
    Up(Box<up::Up>),
    Nodes(list::Nodes),
    Gpus(list::Gpus),
    Ports(list::Ports),
    Top(top::Top),
    Fields(fields::Fields),
    Show(show::Show),
    Samples(samples::Samples),
    Health(health::Health),
    Diag(diag::Diag),
    Jobs(jobs::Jobs),
    Job(jobs::Job),
    Events(events::Events),
    Diff(diff::Diff),
    Report(report::Report),
    Export(export::Export),
    Sync(sync::Sync),
    Place(place::Place),
    Lease(lease::Lease),
    Run(run::Run),
    Cordon(cordon::Cordon),
    Uncordon(cordon::Uncordon),
    Label(label::Label),
    Import(import::Import),
    Audit(audit::Audit),
    Expect(expect::Expect),
    Resolve(resolve::Resolve),
    Rule(rule::Rule),
    Retire(retire::Retire),
    Rename(rename::Rename),
    Token(token::Token),
    Login(login::Login),
    Ca(ca::Ca),
}

impl Arguments {
    pub(crate) async fn execute(self) -> anyhow::Result<ExitCode> {
        let server_is_named = !self.connection.servers.is_empty();
        let client = async {
            let accesses = self.connection.accesses()?;
            progress::show("Waiting for the server");
            Client::connect(accesses).await
        };
        match self.command {
            Command::Up(up) => up.execute(server_is_named).await?,
            Command::Health(health) => return health.execute(client.await).await,
            Command::Diag(diag) => return Ok(diag.execute(client.await).await),
            Command::Run(run) => return run.execute(&client.await?).await,
            Command::Nodes(nodes) => nodes.execute(&client.await?).await?,
            Command::Gpus(gpus) => gpus.execute(&client.await?).await?,
            Command::Ports(ports) => ports.execute(&client.await?).await?,
            Command::Top(top) => top.execute(client).await?,
            Command::Fields(fields) => fields.execute(&client.await?).await?,
            Command::Show(show) => show.execute(&client.await?).await?,
            Command::Samples(samples) => samples.execute(&client.await?).await?,
            Command::Jobs(jobs) => jobs.execute(&client.await?).await?,
            Command::Job(job) => job.execute(&client.await?).await?,
            Command::Events(events) => events.execute(&client.await?).await?,
            Command::Diff(diff) => diff.execute(&client.await?).await?,
            Command::Report(report) => report.execute(&client.await?).await?,
            Command::Export(export) => return export.execute(&client.await?).await,
            Command::Sync(sync) => sync.execute(&client.await?).await?,
            Command::Place(place) => place.execute(&client.await?).await?,
            Command::Lease(lease) => lease.execute(&client.await?).await?,
            Command::Cordon(cordon) => cordon.execute(&client.await?).await?,
            Command::Uncordon(uncordon) => uncordon.execute(&client.await?).await?,
            Command::Label(label) => label.execute(&client.await?).await?,
            Command::Import(import) => import.execute(&client.await?).await?,
            Command::Audit(audit) => return audit.execute(&client.await?).await,
            Command::Expect(expect) => expect.execute(&client.await?).await?,
            Command::Resolve(resolve) => resolve.execute(&client.await?).await?,
            Command::Rule(rule) => rule.execute(&client.await?).await?,
            Command::Retire(retire) => retire.execute(&client.await?).await?,
            Command::Rename(rename) => rename.execute(&client.await?).await?,
            Command::Token(token) => token.execute(&client.await?).await?,
            Command::Login(login) => login.execute(&self.connection).await?,
            Command::Ca(ca) => ca.execute(&client.await?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
