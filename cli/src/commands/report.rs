//! `gpuinv report`

use anyhow::ensure;
use clap::{Args, ValueEnum};
use gpuinv_model::{
    Table,
    time::{self, now_ms, parse_time},
};
use gpuinv_proto::v1::{MakeReportRequest, ReportKind};
use gpuinv_terminal::{Format, Output, print};

use crate::{
    client::Client,
    picking::{Picking, parse_millis},
    render,
};

/// Sum the fleet up
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv report summary\n  gpuinv report energy --since 30d --by label.rack -o markdown\n  \
                        gpuinv report idle --for 2h"
)]
pub(super) struct Report {
    #[arg(value_enum, ignore_case = true)]
    kind: Kind,
    #[command(flatten)]
    picking: Picking,
    /// One row for each value of these, such as node or label.rack [default: model]
    #[arg(
        long,
        short = 'g',
        visible_alias = "group-by",
        value_name = "FIELD,...",
        value_delimiter = ','
    )]
    by: Vec<String>,
    /// Start of the period, for utilization and energy [default: a day before --until]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// End of the period [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    until: Option<i64>,
    /// As it was at this time, for summary and versions
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    at: Option<i64>,
    /// How long a GPU must have been idle, for idle [default: 30m]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_millis, conflicts_with = "since")]
    idle_for: Option<i64>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// How many GPUs there are, and how many are available and unhealthy
    Summary,
    /// Which driver, CUDA and VBIOS versions run where
    Versions,
    /// Mean utilisation over a period
    #[value(alias = "utilisation")]
    Utilization,
    /// Energy used in a period
    Energy,
    /// GPUs that hold memory or a lease, and do no work
    Idle,
}

impl Report {
    pub(super) async fn execute(mut self, client: &Client) -> anyhow::Result<()> {
        let (kind, over_time) = match self.kind {
            Kind::Summary => (ReportKind::Summary, false),
            Kind::Versions => (ReportKind::Versions, false),
            Kind::Utilization => (ReportKind::Utilization, true),
            Kind::Energy => (ReportKind::Energy, true),
            Kind::Idle => (ReportKind::Idle, false),
        };
        let idle = self.kind == Kind::Idle;
        ensure!(
            over_time || self.until.is_none() && (idle || self.since.is_none()),
            "this report covers no period; leave out --since and --until"
        );
        ensure!(
            idle || self.idle_for.is_none(),
            "--for is for `report idle`; give this report --since"
        );
        ensure!(!idle || self.by.is_empty(), "`report idle` lists single GPUs; leave out --by");
        if self.output.format == Format::Hostlist && !idle {
            self.by = vec!["node".to_owned()];
        }
        let since_ms =
            self.since.or(self.idle_for.map(|length_ms| now_ms().saturating_sub(length_ms)));
        let request = MakeReportRequest {
            kind: kind.into(),
            selection: self.picking.at(self.at),
            group_by: self.by,
            since_ms,
            until_ms: self.until,
        };
        let (mut table, mut period) = (Table::default(), None);
        for part in client.all(client.history().make_report(request), |part| vec![part]).await? {
            period = part.since_ms.zip(part.until_ms);
            table.append(part.table.unwrap_or_default());
        }
        if let Some((since_ms, until_ms)) =
            period.filter(|_| self.output.is_summary() && !table.rows.is_empty())
        {
            print(&format!(
                "From {} to {}\n\n",
                time::local(since_ms, false),
                time::local(until_ms, false)
            ))?;
        }
        render::table_or(
            self.output,
            table,
            if idle { "No GPU is held and idle." } else { "Nothing to report." },
        )
    }
}
