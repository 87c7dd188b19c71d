//! `gpuinv expect`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_proto::v1::ExpectRequest;

use crate::{render::print_changed, user::user};

/// Declare nodes, so that one that never joins, or has too few GPUs, is a finding
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv expect 'gpu[001-128]' --gpus 8")]
pub(super) struct Expect {
    /// Names or host lists
    #[arg(value_name = "NODES", required = true)]
    nodes: Vec<String>,
    /// How many GPUs each should have [default: as many as its peers]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
}

impl Expect {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = ExpectRequest { nodes: self.nodes, gpus_per_node: self.gpus, author: user() };
        print_changed("Expecting", client.call(client.admin().expect(request)).await?.changed)
    }
}
