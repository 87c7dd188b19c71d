//! `gpuinv nodes` and `gpuinv gpus`

use clap::Args;
use gpuinv_model::{Table, Value};
use gpuinv_proto::v1::{QueryRequest, Selection, Subject};
use gpuinv_terminal::{Output, program::note};

use crate::client::Client;

const NODE_COLUMNS: &str =
    "name gpu_count gpus_ok models drivers last_seen stale paused failing_sources simulated";
const GPU_COLUMNS: &str =
    "node pci model memory driver state stale util memory_used temp power simulated";
/// These are left out for people while they have nothing to say.
const RARE_COLUMNS: [&str; 4] = ["stale", "paused", "failing_sources", "simulated"];

/// List nodes
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv nodes\n  gpuinv nodes 'gpu[01-16]' -o json")]
pub(super) struct Nodes {
    #[command(flatten)]
    listing: Listing,
}

/// List GPUs
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv gpus\n  gpuinv gpus gpu01 --columns pci,serial,vbios -o csv"
)]
pub(super) struct Gpus {
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
struct Listing {
    /// Only these
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// The fields to show [default: the main ones in a table, else all]
    #[arg(long, short, value_name = "FIELD,...", value_delimiter = ',')]
    columns: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Nodes {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.listing.print(client, Subject::Nodes).await
    }
}

impl Gpus {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.listing.print(client, Subject::Gpus).await
    }
}

impl Listing {
    async fn print(self, client: &Client, subject: Subject) -> anyhow::Result<()> {
        let selection = Some(Selection { targets: self.targets });
        let request = QueryRequest { subject: subject.into(), selection, columns: self.columns };
        let table = match self.output.for_people() {
            true => overview(client, request).await?,
            false => client.query(request).await?,
        };
        if table.rows.is_empty() && self.output.for_people() {
            note(if subject == Subject::Nodes { "No nodes." } else { "No GPUs." });
            return Ok(());
        }
        self.output.table(table)
    }
}

/// The table for people, which has the main columns unless the request names some.
pub(super) async fn overview(client: &Client, mut request: QueryRequest) -> anyhow::Result<Table> {
    if !request.columns.is_empty() {
        return client.query(request).await;
    }
    let columns = if request.subject() == Subject::Nodes { NODE_COLUMNS } else { GPU_COLUMNS };
    request.columns = columns.split(' ').map(str::to_owned).collect();
    let mut table = client.query(request).await?;
    let says_something =
        |value: &&Value| **value != Value::Flag(false) && **value != Value::List(Vec::new());
    table.retain_columns(|column, values| {
        !RARE_COLUMNS.contains(&column.name.as_str()) || values.iter().any(says_something)
    });
    Ok(table)
}
