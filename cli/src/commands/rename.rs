//! `gpuinv rename`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_proto::v1::RenameRequest;

use crate::{render::print_changed, user::user};

/// Carry a node's labels, cordon, expectation and history over to its new name
#[derive(Args)]
#[command(
    after_help = "Start the node's agent under the new name, before or after. It needs a join token.\n\nExample:\n  gpuinv rename gpu01 r2-gpu01"
)]
pub(super) struct Rename {
    /// The node, which must have stopped reporting under this name
    old: String,
    /// Its new name
    new: String,
}

impl Rename {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = RenameRequest { old_name: self.old, new_name: self.new, author: user() };
        print_changed("Renamed it to", client.call(client.admin().rename(request)).await?.changed)
    }
}
