//! `gpuinv jobs` and `job`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::{answers::jobs::JobDetails, time::parse_time};
use gpuinv_program::note;
use gpuinv_proto::v1::{GetJobRequest, ListJobsRequest};
use gpuinv_terminal::{Format, Output};

use crate::{jobs, render, selector_args::SelectorArgs};

/// So many fit in a terminal's scrollback, and come at once.
const BRIEF_LIMIT: u32 = 100;

/// List the Slurm jobs, pods, leases and users that hold GPUs, or did
#[derive(Args)]
#[command(
    after_help = "--where names the fields of jobs, and a TARGET the GPUs that they held.\n\n\
                        Examples:\n  gpuinv jobs --where running\n  \
                        gpuinv jobs gpu01/3 --since 2026-12-22 --until 2026-12-23\n  \
                        gpuinv jobs --since 7d --sort -idle_hours --limit 10"
)]
pub(super) struct Jobs {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Only jobs that ran after this time: an age such as 7d, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Only jobs that ran before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    until: Option<i64>,
    /// The fields to show [default: the main ones in a table, else all]
    #[arg(long, short, value_name = "FIELD,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Sort by these; a leading - puts the highest first [default: start]
    #[arg(
        long,
        short,
        value_name = "FIELD,...",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    sort: Vec<String>,
    /// Only the newest N, or with --sort the first [default: 100 in a table without --since; else 100000]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    output: Output,
}

/// Show a job: its GPUs, how hard each worked, and what went wrong around it
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv job 4711")]
pub(super) struct Job {
    /// The id of a Slurm job or a lease, or a pod's UID
    id: String,
    #[command(flatten)]
    output: Output,
}

impl Jobs {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let Self { since, until, columns, sort, limit, output, .. } = self;
        let (is_brief, has_main_columns) =
            (since.is_none() && output.for_people(), columns.is_empty());
        let needs_nodes = output.format == Format::Hostlist;
        let request = ListJobsRequest {
            selection: self.selector.selection(),
            since_ms: since,
            until_ms: until,
            columns: if needs_nodes { vec!["nodes".to_owned()] } else { columns },
            sort,
            limit: limit.or(is_brief.then_some(BRIEF_LIMIT)),
        };
        let (mut table, truncated) = jobs::list(client, request).await?;
        let shown = table.rows.len();
        if needs_nodes {
            table = render::nodes_of_jobs(table);
        } else if output.is_summary() {
            table = render::jobs_for_people(table, has_main_columns);
        }
        render::table_or(output, table, "No jobs.")?;
        if truncated && limit.is_none() {
            note(&format!(
                "There are more than these {shown} jobs; give --since, --where or --limit."
            ));
        }
        Ok(())
    }
}

impl Job {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let mut job = JobDetails::default();
        for part in client.parts(client.jobs().get_job(GetJobRequest { job: self.id })).await? {
            job.append(part);
        }
        self.output.document(
            || render::job_text(&job),
            || job.document().into_value(),
            || job.cards.clone(),
        )
    }
}
