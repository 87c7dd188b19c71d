//! `gpuinv health`

use std::process::ExitCode;

use clap::Args;
use gpuinv_model::{fields::records, text::counted, time::parse_time};
use gpuinv_proto::v1::{ListFindingsRequest, ListFindingsResponse};
use gpuinv_terminal::{Output, escape, print, program::note};

use crate::{client::Client, picking::Picking, render};

pub(crate) const NAGIOS_UNKNOWN: u8 = 3;

/// List what is wrong, worst first, with the evidence and what to do
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv health\n  gpuinv health --rule gpu_missing -o hostlist\n  gpuinv health gpu01 --check"
)]
pub(super) struct Health {
    #[command(flatten)]
    picking: Picking,
    /// Only findings of these rules
    #[arg(long = "rule", value_name = "RULE,...", value_delimiter = ',')]
    rules: Vec<String>,
    /// Also findings that are accepted, cleared or cordoned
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
        let answer = async { self.ask(&client?).await }.await;
        let ListFindingsResponse { findings, muted_count: muted, .. } = match answer {
            Err(error) if self.check => {
                let cause = format!("{error:#}");
                print(&format!(
                    "GPUINV UNKNOWN - {}\n",
                    escape(cause.lines().next().unwrap_or_default()).replace('|', "/")
                ))?;
                return Ok(NAGIOS_UNKNOWN.into());
            }
            answer => answer?,
        };
        let (check, status) = render::nagios(&findings);
        match (self.output.for_people(), self.check) {
            (false, _) => self.output.table(render::records(&findings, records::finding))?,
            (true, true) => print(&check)?,
            (true, false) => {
                print(&render::findings(&findings))?;
                match (findings.is_empty(), muted) {
                    (true, 0) => note("No findings."),
                    (false, 0) => {}
                    _ => note(&format!(
                        "--all also shows {}.",
                        counted(muted as usize, "muted finding")
                    )),
                }
            }
        }
        Ok(if self.check { status.into() } else { ExitCode::SUCCESS })
    }

    async fn ask(&self, client: &Client) -> anyhow::Result<ListFindingsResponse> {
        let request = ListFindingsRequest {
            selection: self.picking.at(self.at),
            rules: self.rules.clone(),
            include_muted: self.all,
        };
        let parts = client.all(client.fleet().list_findings(request), |part| vec![part]).await?;
        let joined = parts.into_iter().reduce(|mut all, part| {
            all.findings.extend(part.findings);
            all
        });
        Ok(joined.unwrap_or_default())
    }
}
