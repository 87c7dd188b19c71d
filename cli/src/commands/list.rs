//! `gpuinv nodes`, `gpus` and `fields`

use clap::Args;
use gpuinv_model::{Table, Value, time::parse_time};
use gpuinv_proto::v1::{ListFieldsRequest, QueryRequest, Subject};
use gpuinv_terminal::{Format, Output};

use crate::{client::Client, picking::Picking, render};

const NODE_COLUMNS: &str = "name health gpu_count gpus_ok gpus_available models drivers last_seen stale paused cordoned failing_sources simulated";
const GPU_COLUMNS: &str = "node pci model memory driver state health stale available util memory_used temp power simulated";
const PAST_GPU_COLUMNS: &str =
    "node pci model memory driver state health stale serial uuid simulated";
/// These are left out for people while they have nothing to say.
const RARE_COLUMNS: [&str; 6] =
    ["stale", "paused", "cordoned", "failing_sources", "simulated", "last_seen"];

/// List nodes
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv nodes\n  gpuinv nodes --where 'driver < 550.90' -o hostlist"
)]
pub(super) struct Nodes {
    #[command(flatten)]
    listing: Listing,
}

/// List GPUs
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv gpus --where 'model ~ h100 and memory >= 75GiB and not stale'\n  \
                        gpuinv gpus --sort -temp --limit 10\n  \
                        gpuinv gpus --group-by model,driver --columns 'count,avg(util)'\n  \
                        gpuinv gpus gpu01 --at 7d"
)]
pub(super) struct Gpus {
    #[command(flatten)]
    listing: Listing,
}

/// List the fields that --where, --columns, --sort and --group-by can name
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv fields | grep -i power")]
pub(super) struct Fields {
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
struct Listing {
    #[command(flatten)]
    picking: Picking,
    /// As it was at this time: an age such as 7d, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    at: Option<i64>,
    /// The fields to show [default: the main ones in a table, else all]
    #[arg(long, short, value_name = "FIELD,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Sort by these; a leading - puts the highest first
    #[arg(
        long,
        short,
        value_name = "FIELD,...",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    sort: Vec<String>,
    /// Only the first N rows
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
    /// One row for each combination of these. --columns then takes count, sum(FIELD), avg, min and max
    #[arg(long, short, value_name = "FIELD,...", value_delimiter = ',')]
    group_by: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Nodes {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.listing.print(client, Subject::Nodes, "No nodes.").await
    }
}

impl Gpus {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.listing.print(client, Subject::Gpus, "No GPUs.").await
    }
}

impl Fields {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let mut table = Table::default();
        table.append(
            client
                .call(client.fleet().list_fields(ListFieldsRequest {}))
                .await?
                .table
                .unwrap_or_default(),
        );
        self.output.table(table)
    }
}

impl Listing {
    async fn print(
        self,
        client: &Client,
        subject: Subject,
        when_empty: &str,
    ) -> anyhow::Result<()> {
        let Self { columns, sort, limit, group_by, output, .. } = self;
        let mut request = QueryRequest {
            subject: subject.into(),
            selection: self.picking.at(self.at),
            columns,
            sort,
            limit,
            group_by,
        };
        if output.format == Format::Hostlist && request.group_by.is_empty() {
            request.columns = vec!["node".to_owned()];
        }
        let table = if output.is_summary() {
            overview(client, request).await?
        } else {
            client.query(request).await?
        };
        render::table_or(output, table, when_empty)
    }
}

/// The table for people. Unless the request names columns, it has the main ones and those sorted by.
pub(super) async fn overview(client: &Client, mut request: QueryRequest) -> anyhow::Result<Table> {
    if !request.columns.is_empty() || !request.group_by.is_empty() {
        return client.query(request).await;
    }
    let columns =
        match (request.subject(), request.selection.as_ref().and_then(|selection| selection.at_ms))
        {
            (Subject::Nodes, _) => NODE_COLUMNS,
            (_, None) => GPU_COLUMNS,
            (_, Some(_)) => PAST_GPU_COLUMNS,
        };
    let sorted_by = request
        .sort
        .iter()
        .filter_map(|key| key.trim().trim_start_matches(['-', '+']).split([':', ' ']).next());
    request.columns = columns.split(' ').chain(sorted_by).map(str::to_owned).collect();
    let mut table = client.query(request).await?;
    let says_something = |value: &&Value| {
        ![Value::Unknown, Value::Flag(false), Value::List(Vec::new())].contains(value)
    };
    table.retain_columns(|column, values| {
        !RARE_COLUMNS.contains(&column.name.as_str()) || values.iter().any(says_something)
    });
    Ok(table)
}
