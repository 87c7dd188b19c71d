//! `gpuinv show`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_terminal::Output;

use crate::details;

/// Show all that is known of a node or a GPU, and a card's whole life
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv show gpu01\n  gpuinv show gpu01/3\n  gpuinv show 1654123456789"
)]
pub(super) struct Show {
    /// A node, a host list, NODE/PCI, NODE/INDEX, a UUID or a serial number
    #[arg(value_name = "TARGET", required = true)]
    targets: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Show {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let details = details::fetch(client, &self.targets).await?;
        self.output.document(
            || details.text(),
            || details.document().into_value(),
            || details.table(),
        )
    }
}
