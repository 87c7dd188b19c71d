//! `gpuinv top`

use std::io::{IsTerminal, stdin, stdout};

use anyhow::ensure;
use clap::Args;
use gpuinv_client::Client;
use gpuinv_proto::v1::Subject;
use gpuinv_terminal::tty;

use crate::{
    selector_args::{SelectorArgs, parse_millis},
    top::{self, Listing, Sort},
};

/// Watch the fleet live, and sort, filter and open its nodes and GPUs by key
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv top\n  gpuinv top --where 'model ~ h100' --sort -temp\n  \
                        gpuinv top 'gpu[01-16]' --nodes\n\n\
                        The last line of the screen names the keys, and q quits."
)]
pub(super) struct Top {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Begin with the nodes, and not with the GPUs
    #[arg(long)]
    nodes: bool,
    /// Sort by this; a leading - puts the highest first
    #[arg(long, short, value_name = "FIELD", default_value = Sort::WORST_FIRST, allow_hyphen_values = true)]
    sort: String,
    /// Time between refreshes
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_every)]
    every: i64,
}

impl Top {
    pub(super) async fn execute(
        self,
        client: impl Future<Output = anyhow::Result<Client>>,
    ) -> anyhow::Result<()> {
        ensure!(
            stdin().is_terminal() && tty::is_capable(stdout()),
            "top needs a terminal that it can draw on; use `ssh -t`, or `gpuinv gpus` in a script"
        );
        let listing = Listing {
            filter: self.selector.filter.text(),
            sort: Sort::from(self.sort.as_str()),
            ..Listing::new(
                if self.nodes { Subject::Nodes } else { Subject::Gpus },
                self.selector.targets,
            )
        };
        top::watch(&client.await?, listing, self.every).await
    }
}

fn parse_every(text: &str) -> Result<i64, String> {
    let every_ms = parse_millis(text)?;
    let is_sane = (100..=gpuinv_model::time::HOUR).contains(&every_ms);
    is_sane.then_some(every_ms).ok_or_else(|| "give a time from 100ms to 1h".to_owned())
}
