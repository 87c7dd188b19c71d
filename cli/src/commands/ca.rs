//! `gpuinv ca`

use anyhow::ensure;
use clap::Args;
use gpuinv_client::Client;
use gpuinv_proto::v1::IdentifyRequest;
use gpuinv_terminal::print_line;

/// Print the server's CA certificate as PEM, for clients other than gpuinv's own
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv ca > gpuinv-ca.pem")]
pub(super) struct Ca {}

impl Ca {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let pem = client.call(client.trust().identify(IdentifyRequest {})).await?.ca_pem;
        ensure!(
            !pem.is_empty(),
            "this server has an operator's certificate, or runs with --insecure, so it uses no \
             authority of its own"
        );
        Ok(pem.lines().try_for_each(print_line)?)
    }
}
