//! `gpuinv export`

use std::process::ExitCode;

use clap::Args;

use crate::client::Client;

/// Write the inventory in another system's format
#[derive(Args)]
#[command(hide = true)]
pub(super) struct Export {}

impl Export {
    pub(super) async fn execute(self, _: &Client) -> anyhow::Result<ExitCode> {
        anyhow::bail!("there is no format to export yet")
    }
}
