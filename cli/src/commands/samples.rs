//! `gpuinv samples`

use std::io::{IsTerminal, stdout};

use anyhow::ensure;
use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::{
    DeviceClass, Metric, Table,
    answers::samples,
    text::counted,
    time::{DAY, HOUR, MINUTE, now_ms, parse_time},
};
use gpuinv_program::note;
use gpuinv_proto::v1::{ListSamplesRequest, SampledDevices};
use gpuinv_terminal::{Output, RowStream, print, progress};

use crate::{
    render,
    selector_args::{SelectorArgs, parse_millis},
};

const MAIN_METRICS: [&str; 7] =
    ["util", "sm_active", "memory_used", "temp", "power", "sm_clock", "throttle"];

/// Show stored samples: as sparklines in a terminal, and else as rows
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv samples gpu01/0 --since 10m\n  \
                        gpuinv samples gpu01 --since 30d --step 1h -o csv > gpu01.csv")]
pub(super) struct Samples {
    #[command(flatten)]
    selector: SelectorArgs,
    /// From this time: an age such as 90m or 7d, a date, or RFC 3339 [default: an hour before --until]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    until: Option<i64>,
    /// One row of means for each step of this length. Steps of whole hours are kept for longer than single samples
    #[arg(long, value_name = "DURATION", value_parser = parse_millis)]
    step: Option<i64>,
    /// The metrics to show [default: the main ones in a table, else all]
    #[arg(long, short, value_name = "METRIC,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Those of the GPUs' MIG devices, one row for each GPU instance
    #[arg(long, conflicts_with_all = ["ports", "sparklines"])]
    mig: bool,
    /// Those of the nodes' network ports
    #[arg(long, conflicts_with = "sparklines")]
    ports: bool,
    /// Show rows, also in a terminal
    #[arg(long)]
    rows: bool,
    /// Draw sparklines, also in a pipe
    #[arg(long, conflicts_with_all = ["rows", "format"])]
    sparklines: bool,
    #[command(flatten)]
    output: Output,
}

impl Samples {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        ensure!(!self.selector.is_empty(), "name a TARGET, or give --where");
        let wants_rows = self.rows || self.mig || self.ports;
        let draw =
            self.sparklines || self.output.for_people() && !wants_rows && stdout().is_terminal();
        let until_ms = self.until.unwrap_or_else(now_ms);
        let since_ms = self.since.unwrap_or(until_ms - HOUR);
        let step_ms =
            self.step.or(draw.then(|| fitting_step(until_ms.saturating_sub(since_ms))).flatten());
        let shown = self.shown_columns(draw)?;
        let request = ListSamplesRequest {
            selection: self.selector.selection(),
            since_ms,
            until_ms: self.until,
            step_ms,
            devices: self.devices().0.into(),
        };
        if !self.output.for_people() {
            let mut rows = RowStream::new(self.output);
            read(client, request, &shown, |part| rows.write(part)).await?;
            return rows.finish();
        }
        let mut all = Table::default();
        let hold = |part: Table| {
            all.columns = part.columns;
            all.rows.extend(part.rows);
            Ok(())
        };
        read(client, request, &shown, hold).await?;
        if all.rows.is_empty() {
            note(
                "No samples in that period. Give an earlier --since, or --step 1h for the rollups.",
            );
        } else if draw {
            print(&render::sparklines(&all))?;
        } else {
            self.output.table(all)?;
        }
        Ok(())
    }

    fn devices(&self) -> (SampledDevices, DeviceClass) {
        match (self.mig, self.ports) {
            (true, _) => (SampledDevices::Mig, DeviceClass::MigDevice),
            (_, true) => (SampledDevices::Ports, DeviceClass::NetworkPort),
            _ => (SampledDevices::Unspecified, DeviceClass::Gpu),
        }
    }

    /// Empty for all.
    fn shown_columns(&self, draw: bool) -> anyhow::Result<Vec<String>> {
        let (class, mut typed) = (self.devices().1, self.columns.clone());
        if typed.is_empty() && self.output.is_summary() {
            let is_main = |name: &&str| class != DeviceClass::Gpu || MAIN_METRICS.contains(name);
            typed.extend(class.metrics().map(Metric::name).filter(is_main).map(str::to_owned));
        }
        let extra = if draw { &[] } else { samples::EXTRA_COLUMNS };
        samples::shown_columns(class, &typed, extra).map_err(anyhow::Error::msg)
    }
}

/// Hands on each part as it comes, with only the `shown` columns, or all if that is empty.
async fn read(
    client: &Client,
    request: ListSamplesRequest,
    shown: &[String],
    mut take: impl FnMut(Table) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut parts = client.call(client.history().list_samples(request)).await?;
    let (mut columns, mut count) = (Vec::new(), 0);
    while let Some(part) = client.next(&mut parts).await? {
        // Only the first part names the columns.
        let mut table = Table { columns, rows: Vec::new() };
        table.append(part.table.unwrap_or_default());
        columns = table.columns.clone();
        count += table.rows.len();
        progress::update(&format!("Read {}", counted(count, "row")));
        table.retain_columns(|column, _| shown.is_empty() || shown.contains(&column.name));
        take(table)?;
    }
    Ok(())
}

/// A step that gives a long period some hundred points.
fn fitting_step(length_ms: i64) -> Option<i64> {
    [DAY, HOUR, 5 * MINUTE, MINUTE].into_iter().find(|step_ms| length_ms / step_ms >= 120)
}
