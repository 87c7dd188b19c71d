//! `gpuinv retire`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_proto::v1::RetireRequest;

use crate::{render::print_changed, selector_args::SelectorArgs, user::user};

/// Take nodes or cards out of what is expected, and keep their past
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv retire 1654123456789 --reason 'returned to the maker'\n  gpuinv retire 'old[01-16]'"
)]
pub(super) struct Retire {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Why, for the history
    #[arg(long, short, value_name = "TEXT")]
    reason: Option<String>,
}

impl Retire {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = RetireRequest {
            selection: self.selector.selection(),
            reason: self.reason.unwrap_or_default(),
            author: user(),
        };
        print_changed("Retired", client.call(client.admin().retire(request)).await?.changed)
    }
}
