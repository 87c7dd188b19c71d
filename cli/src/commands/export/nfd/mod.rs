//! `gpuinv export nfd`

mod labels;

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::time::{now_ms, rfc3339};
use gpuinv_program::{NotFound, hostname, note, replace_file};
use gpuinv_terminal::print;
use labels::MigStrategy;

use super::hosts;
use crate::selector_args::{SelectorArgs, parse_millis};

/// Print one node's Kubernetes labels for node-feature-discovery; without a TARGET, this machine's
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv export nfd gpu01\n  gpuinv export nfd --expires 1h \
                        --file /etc/kubernetes/node-feature-discovery/features.d/gpuinv")]
pub(super) struct Nfd {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Replace this file in one step, instead of printing
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Have the labels dropped this long after the node was last seen [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_millis)]
    expires: Option<i64>,
    /// How to describe MIG devices; give the one that NVIDIA's device plugin has [default: mixed on a node with MIG devices, else none]
    #[arg(long, env = "GPUINV_MIG_STRATEGY", value_name = "STRATEGY")]
    mig_strategy: Option<MigStrategy>,
}

impl Nfd {
    pub(super) async fn execute(mut self, client: &Client) -> anyhow::Result<()> {
        if self.selector.is_empty() {
            self.selector.targets.push(hostname());
        }
        let hosts = hosts::fetch(client, self.selector.selection()).await?;
        let host = match &hosts[..] {
            [host] => host,
            [] => bail!(NotFound("no node matches".to_owned())),
            many => bail!("a feature file describes one node, and {} match; name one", many.len()),
        };
        let (labels, warnings) = labels::build(host, self.mig_strategy)?;
        let mut text = format!("# The GPUs of {}, from gpuinv.\n", host.node.name);
        for warning in warnings {
            note(&format!("warning: {}: {warning}", host.node.name));
        }
        if let Some(length_ms) = self.expires {
            let seen_ms = host.node.last_seen_ms.unwrap_or_else(now_ms);
            text += &format!("# +expiry-time={}\n", rfc3339(seen_ms.saturating_add(length_ms)));
        }
        text.extend(labels.iter().map(|(name, value)| format!("nvidia.com/{name}={value}\n")));
        match &self.file {
            Some(path) => replace_file(path, &text, Some(0o644))
                .with_context(|| format!("cannot write {}", path.display())),
            None => Ok(print(&text)?),
        }
    }
}
