//! `gpuinv label`

use anyhow::{anyhow, ensure};
use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::limits::parse_label;
use gpuinv_proto::v1::LabelRequest;
use gpuinv_terminal::Output;

use crate::{render::output_changed, selector_args::Where, user::user};

/// Set and remove labels of nodes and cards
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv label 'gpu[01-16]' rack=a3 team=vision\n  gpuinv label gpu01 --remove team\n  gpuinv label 1654123456789 asset=A-1"
)]
pub(super) struct Label {
    /// Nodes or cards, then KEY=VALUE to set a label, or KEY- to remove one
    #[arg(value_name = "TARGET|KEY=VALUE")]
    words: Vec<String>,
    /// Remove these labels
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    remove: Vec<String>,
    #[command(flatten)]
    filter: Where,
    #[command(flatten)]
    output: Output,
}

impl Label {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.output.refuse_hostlist()?;
        let mut request =
            LabelRequest { remove: self.remove, author: user(), ..LabelRequest::default() };
        let mut targets = Vec::new();
        for word in self.words {
            if word.contains('=') {
                let (key, value) = parse_label(&word).map_err(|why| anyhow!("'{word}': {why}"))?;
                request.set.insert(key, value);
            } else if let Some(key) = word.strip_suffix('-') {
                request.remove.push(key.to_owned());
            } else {
                targets.push(word);
            }
        }
        ensure!(
            !request.set.is_empty() || !request.remove.is_empty(),
            "give a KEY=VALUE to set, or --remove KEY"
        );
        request.selection = self.filter.with_targets(targets);
        output_changed(
            self.output,
            "Changed the labels of",
            client.call(client.admin().label(request)).await?.changed,
        )
    }
}
