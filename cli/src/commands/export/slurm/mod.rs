//! `gpuinv export slurm`

mod audit;
mod devices;
mod remarks;
mod types;
mod writing;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use devices::NodeGres;
use gpuinv_client::Client;
use gpuinv_model::slurm::gres_conf;
use gpuinv_model::text::counted;
use gpuinv_program::{note, verdict};
use gpuinv_proto::v1::{Finding, ListFindingsRequest, Muting};
use gpuinv_terminal::print;
use remarks::Remarks;
use types::Types;

use super::hosts;
use crate::selector_args::SelectorArgs;

/// Print Slurm's gres.conf, or check one against the hardware
#[derive(Args)]
#[command(
    after_help = "A GPU that is missing or does not work is left out of gres.conf and still counted in \
                  Gres=, so that Slurm drains its node.\n\nExamples:\n  \
                  gpuinv export slurm --type h100,rtx_4090=ada > gres.conf\n  \
                  gpuinv export slurm --type h100,rtx_4090=ada --slurm-conf\n  \
                  gpuinv export slurm --check /etc/slurm/gres.conf"
)]
pub(super) struct Slurm {
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    types: Types,
    /// Print the matching Gres= of each node for slurm.conf instead
    #[arg(long, conflicts_with = "check")]
    slurm_conf: bool,
    /// List where this gres.conf and the hardware differ, and exit with 1 if they do
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
}

impl Slurm {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<ExitCode> {
        let hosts = hosts::fetch(client, self.selector.selection()).await?;
        let shortfalls = shortfalls(client).await?;
        let nodes: Vec<_> = hosts
            .iter()
            .map(|host| NodeGres::new(host, &self.types, shortfalls.get(&host.node.name)))
            .collect();
        let mut warnings = Remarks::default();
        for node in &nodes {
            node.cautions.iter().for_each(|caution| warnings.add(node.name, caution));
            if self.check.is_none() {
                node.gaps.iter().for_each(|gap| warnings.add(node.name, gap));
            }
        }
        warnings.lines().for_each(|line| note(&format!("warning: {line}")));
        match &self.check {
            Some(path) => return self.check(path, &nodes),
            None if self.slurm_conf => print(&writing::slurm_conf(&nodes))?,
            None => print(&writing::gres_conf(&nodes, &warnings))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn check(&self, path: &Path, nodes: &[NodeGres]) -> anyhow::Result<ExitCode> {
        let whole_fleet = self.selector.is_empty();
        let differences = audit::differences(&gres_conf::read(path)?, nodes, whole_fleet);
        let report: String = differences.lines().map(|line| line + "\n").collect();
        if report.is_empty() {
            let devices = counted(nodes.iter().map(|node| node.devices.len()).sum(), "device");
            print(&format!("The file matches {devices} on {}.\n", counted(nodes.len(), "node")))?;
            return Ok(ExitCode::SUCCESS);
        }
        verdict(print(&report).map_err(Into::into), 1)
    }
}

/// The finding of each node that has fewer GPUs than its peers, unless that was accepted.
async fn shortfalls(client: &Client) -> anyhow::Result<HashMap<String, Finding>> {
    let rules = vec!["few_gpus".to_owned()];
    let request = ListFindingsRequest { selection: None, rules, include_muted: true };
    let findings = client.all(client.fleet().list_findings(request), |part| part.findings).await?;
    let open = findings.into_iter().filter(|finding| finding.muting() != Muting::Accepted);
    Ok(open.map(|finding| (finding.node.clone(), finding)).collect())
}
