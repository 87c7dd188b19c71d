//! `gpuinv fields`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::Table;
use gpuinv_proto::v1::ListFieldsRequest;
use gpuinv_terminal::Output;

/// List the fields that --where, --columns, --sort and --group-by can name
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv fields | grep -i power")]
pub(super) struct Fields {
    #[command(flatten)]
    output: Output,
}

impl Fields {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let fields = client.call(client.fleet().list_fields(ListFieldsRequest {})).await?;
        let mut table = Table::default();
        table.append(fields.table.unwrap_or_default());
        self.output.table(table)
    }
}
