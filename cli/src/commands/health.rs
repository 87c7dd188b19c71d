//! `gpuinv health`

use std::process::ExitCode;

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::{text::counted, time::parse_time};
use gpuinv_program::{note, verdict};
use gpuinv_proto::v1::{ListFindingsRequest, ListFindingsResponse};
use gpuinv_terminal::{Output, print};

use crate::{nagios, render, selector_args::SelectorArgs};

/// List what is wrong, worst first, with the evidence and what to do
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv health\n  gpuinv health --rule gpu_missing -o hostlist\n  gpuinv health gpu01 --check"
)]
pub(super) struct Health {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Only findings of these rules
    #[arg(long = "rule", value_name = "RULE,...", value_delimiter = ',')]
    rules: Vec<String>,
    /// Also muted findings: those that are accepted, cleared or under a cordon
    #[arg(long, short)]
    all: bool,
    /// As it was at this time: an age such as 7d, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    at: Option<i64>,
    /// Answer as a Nagios plugin: 0 for ok, 1 for warning, 2 for critical, 3 for unknown
    #[arg(long, conflicts_with = "all")]
    check: bool,
    #[command(flatten)]
    output: Output,
}

impl Health {
    pub(super) async fn execute(self, client: anyhow::Result<Client>) -> anyhow::Result<ExitCode> {
        if self.check {
            return Ok(self.check(client).await.unwrap_or_else(|error| {
                // If printing fails too, the exit status is enough for Nagios.
                let _ = print(&render::nagios_unknown(&format!("{error:#}")));
                nagios::UNKNOWN.into()
            }));
        }
        let answer = self.ask(&client?).await?;
        if !self.output.for_people() {
            self.output.table(render::findings_table(&answer.findings))?;
            return Ok(ExitCode::SUCCESS);
        }
        print(&render::findings_text(&answer.findings))?;
        if answer.muted_count > 0 {
            let muted = counted(answer.muted_count as usize, "muted finding");
            note(&format!("--all also shows {muted}."));
        } else if answer.findings.is_empty() {
            note("No findings.");
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn check(&self, client: anyhow::Result<Client>) -> anyhow::Result<ExitCode> {
        let findings = self.ask(&client?).await?.findings;
        let (text, status) = render::nagios(&findings);
        let printed = match self.output.for_people() {
            true => print(&text).map_err(Into::into),
            false => self.output.table(render::findings_table(&findings)),
        };
        verdict(printed, status)
    }

    async fn ask(&self, client: &Client) -> anyhow::Result<ListFindingsResponse> {
        let request = ListFindingsRequest {
            selection: self.selector.at(self.at),
            rules: self.rules.clone(),
            include_muted: self.all,
        };
        let parts = client.parts(client.fleet().list_findings(request)).await?;
        let joined = parts.into_iter().reduce(|mut all, part| {
            all.findings.extend(part.findings);
            all
        });
        Ok(joined.unwrap_or_default())
    }
}
