//! `gpuinv show`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_terminal::{Format, Output, print};

use crate::{details, render};

/// Show all that is known of a node or a GPU, and a card's whole life
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv show gpu01\n  gpuinv show gpu01/3\n  gpuinv show 1654123456789\n  \
                        gpuinv show 1654123456789 -o markdown    # a page for a return ticket"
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
        if self.output.format == Format::Markdown
            && details.named.is_empty()
            && !details.cards.is_empty()
        {
            let past = details::facts_at_faults(client, &details).await?;
            let machines = details::last_machines(client, &details).await?;
            let cards = details.cards.iter();
            let pages =
                cards.map(|card| render::ticket(&details, card, &past, machines.get(&card.id)));
            return Ok(print(&Vec::from_iter(pages).join("\n"))?);
        }
        self.output.document(
            || details.text(),
            || details.document().into_value(),
            || details.table(),
        )
    }
}
