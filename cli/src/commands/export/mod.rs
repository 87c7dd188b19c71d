//! `gpuinv export`

mod ansible;
mod hosts;
mod nfd;
mod slurm;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use gpuinv_client::Client;

/// Write the inventory for Slurm, Ansible or Kubernetes
#[derive(Args)]
#[command(
    after_help = "Targets and --where choose nodes, and a node is exported with all its GPUs.\n\n\
                  Example:\n  gpuinv export slurm 'gpu[01-16]' > gres.conf"
)]
pub(super) struct Export {
    #[command(subcommand)]
    format: Format,
}

#[derive(Subcommand)]
enum Format {
    Slurm(slurm::Slurm),
    Ansible(ansible::Ansible),
    Nfd(nfd::Nfd),
}

impl Export {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<ExitCode> {
        match self.format {
            Format::Slurm(slurm) => return slurm.execute(client).await,
            Format::Ansible(ansible) => ansible.execute(client).await?,
            Format::Nfd(nfd) => nfd.execute(client).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
