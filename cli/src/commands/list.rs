//! `gpuinv nodes`, `gpus` and `ports`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::{Table, time::parse_time};
use gpuinv_proto::v1::{QueryRequest, Subject};
use gpuinv_terminal::{Format, Output, RowStream};

use crate::{overview::overview, render, selector_args::SelectorArgs};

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

/// List InfiniBand and RoCE ports
#[derive(Args)]
#[command(after_help = "A TARGET that names a GPU gives the ports that bear on it.\n\n\
                  Examples:\n  gpuinv ports gpu01\n  gpuinv ports --where 'state != active or flaps > 0'")]
pub(super) struct Ports {
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
struct Listing {
    #[command(flatten)]
    selector: SelectorArgs,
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
    /// One row for each combination of these. --columns then takes count, and sum, avg, min and max as in sum(FIELD)
    #[arg(long, short, visible_alias = "by", value_name = "FIELD,...", value_delimiter = ',')]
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

impl Ports {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.listing.print(client, Subject::Ports, "No InfiniBand or RoCE ports.").await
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
            selection: self.selector.at(self.at),
            columns,
            sort,
            limit,
            group_by,
        };
        if output.format == Format::Hostlist && request.group_by.is_empty() {
            request.columns = vec!["node".to_owned()];
        }
        if output.is_summary() {
            return render::table_or(output, overview(client, request).await?, when_empty);
        }
        let mut parts = client.call(client.fleet().query(request)).await?;
        let (mut table, mut rows) = (Table::default(), RowStream::new(output).indented());
        while let Some(part) = client.next(&mut parts).await? {
            table.append(part.table.unwrap_or_default());
            rows.write(table.take_rows())?;
        }
        rows.finish()
    }
}
