//! `gpuinv report`

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use gpuinv_client::Client;
use gpuinv_model::{
    Table,
    answers::reports,
    time::{self, CalendarUnit, now_ms, parse_age, parse_time},
};
use gpuinv_proto::v1::{MakeReportRequest, ReportKind};
use gpuinv_terminal::{Format, Output, print};

use crate::{render, selector_args::SelectorArgs};

/// Report on capacity, versions, usage, energy, failures, availability and more
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv report summary\n  gpuinv report energy --since 30d --by label.rack -o markdown\n  \
                        gpuinv report usage --month 2026-12 --by user,account\n  \
                        gpuinv report failures --by serial --sort -faults --limit 10\n  gpuinv report idle --for 2h"
)]
pub(super) struct Report {
    /// Which report
    #[arg(value_enum, ignore_case = true)]
    kind: Kind,
    #[command(flatten)]
    selector: SelectorArgs,
    /// One row for each value of these, such as node or label.rack; over a period also day or month [default: model; for usage, user]
    #[arg(
        long,
        short = 'g',
        visible_alias = "group-by",
        value_name = "FIELD,...",
        value_delimiter = ','
    )]
    by: Vec<String>,
    /// The start of the period: an age such as 7d, a date, or RFC 3339 [default: a day before --until; for failures and availability 30 days]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// The end of that period [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    until: Option<i64>,
    /// A month as the period, in this machine's time zone
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["since", "until"])]
    month: Option<String>,
    /// For summary and versions: as it was at this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    at: Option<i64>,
    /// For idle: how long a GPU must have done no work [default: 30m]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_age, conflicts_with = "since")]
    idle_for: Option<i64>,
    /// The report's columns to show [default: all]
    #[arg(long, short, value_name = "COLUMN,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Sort by these columns; a leading - puts the highest first
    #[arg(
        long,
        short,
        value_name = "COLUMN,...",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    sort: Vec<String>,
    /// Only the first N rows
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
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
    /// Who used what in a period: GPU-hours, utilisation, idle hours and energy
    Usage,
    /// GPUs that are held and do no work
    Idle,
    /// GPUs that are unlike their board's others or their peers, the most unlike first
    Outliers,
    /// Faults, critical findings and replacements for each 1,000 GPU-days
    Failures,
    /// The share of a period in which GPUs were fit, why not, and the time to repair
    Availability,
}

impl From<Kind> for ReportKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Summary => Self::Summary,
            Kind::Versions => Self::Versions,
            Kind::Utilization => Self::Utilization,
            Kind::Energy => Self::Energy,
            Kind::Usage => Self::Usage,
            Kind::Idle => Self::Idle,
            Kind::Outliers => Self::Outliers,
            Kind::Failures => Self::Failures,
            Kind::Availability => Self::Availability,
        }
    }
}

impl Report {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        time::check_zone().map_err(anyhow::Error::msg)?;
        let mut request = self.request()?;
        reports::check(&request, self.idle_for.is_some()).map_err(anyhow::Error::msg)?;
        if let Some(length_ms) = self.idle_for {
            request.since_ms = Some(now_ms().saturating_sub(length_ms));
        }
        if self.output.format == Format::Hostlist {
            request.columns.clear();
            let has_node = self.by.iter().any(|name| name.trim().eq_ignore_ascii_case("node"));
            if !reports::lists_gpus(request.kind()) && !has_node {
                let is_ranked = self.limit.is_some() || !self.sort.is_empty();
                ensure!(!is_ranked, "for a host list of ranked rows, give --by node");
                request.group_by = vec!["node".to_owned()];
            }
        }
        let parts = client.parts(client.history().make_report(request)).await?;
        let since_ms = parts.iter().filter_map(|part| part.since_ms).min();
        let period = since_ms.zip(parts.iter().filter_map(|part| part.until_ms).max());
        let (mut table, is_summary) = (Table::default(), self.output.is_summary());
        let adds_period = !is_summary && self.columns.is_empty();
        for part in parts {
            let part = if adds_period { reports::with_period(part) } else { part.table };
            table.append(part.unwrap_or_default());
        }
        if let Some(period) = period.filter(|_| is_summary && !table.rows.is_empty()) {
            let [since, until] = [period.0, period.1].map(|time_ms| time::local(time_ms, false));
            let rates = "; rates are for each 1,000 GPU-days";
            let legend = if self.kind == Kind::Failures { rates } else { "" };
            print(&format!("From {since} to {until}{legend}\n\n"))?;
        }
        let when_empty = match self.kind {
            _ if self.limit == Some(0) => "No row was asked for.",
            Kind::Idle => "No GPU is held and idle.",
            Kind::Outliers => "No GPU is unlike the others.",
            _ => "Nothing to report.",
        };
        render::table_or(self.output, table, when_empty)
    }

    /// Empty where the report has no days or months.
    fn time_zone(&self) -> anyhow::Result<String> {
        if self.month.is_none() && self.by.iter().all(|name| CalendarUnit::parse(name).is_none()) {
            return Ok(String::new());
        }
        time::zone_name().context(
            "this machine's time zone has no name to tell the server; set one, as in TZ=Europe/Berlin",
        )
    }

    fn request(&self) -> anyhow::Result<MakeReportRequest> {
        Ok(MakeReportRequest {
            kind: ReportKind::from(self.kind).into(),
            selection: self.selector.at(self.at),
            group_by: self.by.clone(),
            since_ms: self.since,
            until_ms: self.until,
            time_zone: self.time_zone()?,
            month: self.month.clone(),
            columns: self.columns.clone(),
            sort: self.sort.clone(),
            limit: self.limit,
        })
    }
}
