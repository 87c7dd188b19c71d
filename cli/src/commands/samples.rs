//! `gpuinv samples`

use clap::Args;
use gpuinv_model::{Table, Value, time::parse_time};
use gpuinv_proto::v1::{ListSamplesRequest, Selection};
use gpuinv_terminal::{Output, program::note};

use crate::client::Client;

const MAIN_COLUMNS: [&str; 9] =
    ["time", "node", "pci", "util", "memory_used", "temp", "power", "sm_clock", "throttle"];

/// Show stored samples
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv samples gpu01/0 --since 10m\n  gpuinv samples gpu01 -o csv > gpu01.csv"
)]
pub(super) struct Samples {
    /// A node, a host list, NODE/PCI, NODE/INDEX, a UUID or a serial number
    #[arg(value_name = "TARGET", required = true)]
    targets: Vec<String>,
    /// From this time: an age such as 90m or 7d, a date, or RFC 3339
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_time, allow_hyphen_values = true)]
    since: i64,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    until: Option<i64>,
    #[command(flatten)]
    output: Output,
}

impl Samples {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let selection = Some(Selection { targets: self.targets });
        let request = ListSamplesRequest { selection, since_ms: self.since, until_ms: self.until };
        let mut table =
            client.table(client.fleet().list_samples(request), |part| part.table).await?;
        if self.output.for_people() {
            if table.rows.is_empty() {
                note("No samples in that period; --since reaches further back.");
                return Ok(());
            }
            keep_main_columns(&mut table);
        }
        self.output.table(table)
    }
}

fn keep_main_columns(table: &mut Table) {
    table.retain_columns(|column, values| {
        MAIN_COLUMNS.contains(&column.name.as_str()) && values.into_iter().any(Value::is_known)
    });
}
