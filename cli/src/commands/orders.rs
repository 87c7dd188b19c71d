//! `gpuinv cordon`, `uncordon`, `label`, `expect`, `resolve` and `retire`

use anyhow::{anyhow, bail, ensure};
use clap::Args;
use gpuinv_model::{hostlist, limits::parse_label, text::counted};
use gpuinv_proto::v1::*;
use gpuinv_terminal::{escape, print, program::NotFound};

use crate::{
    client::Client,
    picking::{Picking, Where, parse_millis, user},
};

/// Of GPUs that changed, so many are named.
const MOST_NAMED: usize = 8;

/// Keep new work off nodes or GPUs, and mute their findings
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv cordon gpu01/3 --reason 'fan rattles'\n  gpuinv cordon 'gpu[01-08]' --reason firmware --for 4h"
)]
pub(super) struct Cordon {
    #[command(flatten)]
    picking: Picking,
    /// Why
    #[arg(long, short, value_name = "TEXT")]
    reason: String,
    /// Lift it unasked after this long
    #[arg(long = "for", visible_alias = "expires", value_name = "DURATION", value_parser = parse_millis)]
    length: Option<i64>,
}

/// Lift cordons
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv uncordon gpu01")]
pub(super) struct Uncordon {
    #[command(flatten)]
    picking: Picking,
}

/// Set and remove labels of nodes
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv label 'gpu[01-16]' rack=a3 team=vision\n  gpuinv label gpu01 --remove team"
)]
pub(super) struct Label {
    /// Nodes, then KEY=VALUE to set a label, or KEY- to remove one
    #[arg(value_name = "TARGET|KEY=VALUE")]
    words: Vec<String>,
    /// Remove these labels
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    remove: Vec<String>,
    #[command(flatten)]
    filter: Where,
}

/// Declare nodes, so that one that never joins, or has too few GPUs, is a finding
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv expect 'gpu[001-128]' --gpus 8")]
pub(super) struct Expect {
    /// Names or host lists
    #[arg(value_name = "NODES", required = true)]
    nodes: Vec<String>,
    /// How many GPUs each should have [default: as many as its peers]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
}

/// Clear findings, or accept them as normal
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv resolve gpu01/3 --rule xid --reason 'GPU was reset'\n  \
                        gpuinv resolve --rule driver_differs --where 'label.pool = canary' --accept"
)]
pub(super) struct Resolve {
    #[command(flatten)]
    picking: Picking,
    /// Only findings of these rules
    #[arg(long = "rule", value_name = "RULE,...", value_delimiter = ',')]
    rules: Vec<String>,
    /// Accept them as normal, also when they come again
    #[arg(long)]
    accept: bool,
    /// Let findings that were cleared or accepted count again
    #[arg(long, conflicts_with = "accept")]
    undo: bool,
    /// Why
    #[arg(long, short, value_name = "TEXT")]
    reason: Option<String>,
}

/// Take nodes or cards out of what is expected, and keep their past
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv retire 1654123456789 --reason 'returned to the maker'\n  gpuinv retire 'old[01-16]'"
)]
pub(super) struct Retire {
    #[command(flatten)]
    picking: Picking,
    /// Why
    #[arg(long, short, value_name = "TEXT")]
    reason: Option<String>,
}

fn tell(done: &str, changed: Option<Changed>) -> anyhow::Result<()> {
    let Changed { nodes, gpus, .. } = changed.unwrap_or_default();
    let nodes =
        Some(hostlist::compress(nodes.iter().map(String::as_str))).filter(|list| !list.is_empty());
    let gpus = if gpus.len() > MOST_NAMED { vec![counted(gpus.len(), "GPU")] } else { gpus };
    let line = match nodes.into_iter().chain(gpus).collect::<Vec<_>>() {
        all if all.is_empty() => "Nothing had to change.".to_owned(),
        all => format!("{done} {}.", all.join(", ")),
    };
    Ok(print(&format!("{}\n", escape(&line)))?)
}

impl Cordon {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = CordonRequest {
            selection: self.picking.selection(),
            reason: self.reason,
            ttl_ms: self.length,
            author: user(),
        };
        tell("Cordoned", client.call(client.admin().cordon(request)).await?.changed)
    }
}

impl Uncordon {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = UncordonRequest { selection: self.picking.selection(), author: user() };
        tell("Uncordoned", client.call(client.admin().uncordon(request)).await?.changed)
    }
}

impl Label {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let (mut targets, mut request) = (
            Vec::new(),
            LabelRequest { remove: self.remove, author: user(), ..LabelRequest::default() },
        );
        for word in self.words {
            match word.strip_suffix('-') {
                _ if word.contains('=') => request
                    .set
                    .extend([parse_label(&word).map_err(|why| anyhow!("'{word}': {why}"))?]),
                Some(key) => request.remove.push(key.to_owned()),
                None => targets.push(word),
            }
        }
        ensure!(
            !request.set.is_empty() || !request.remove.is_empty(),
            "give a KEY=VALUE to set, or --remove KEY"
        );
        request.selection = self.filter.of(targets);
        tell("Changed the labels of", client.call(client.admin().label(request)).await?.changed)
    }
}

impl Expect {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = ExpectRequest { nodes: self.nodes, gpus_per_node: self.gpus, author: user() };
        tell("Expecting", client.call(client.admin().expect(request)).await?.changed)
    }
}

impl Resolve {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let (resolution, done) = match (self.accept, self.undo) {
            (true, _) => (Resolution::Accept, "Accepted"),
            (_, true) => (Resolution::Undo, "Brought back"),
            _ => (Resolution::Clear, "Cleared"),
        };
        let (selection, reason) = (self.picking.selection(), self.reason.unwrap_or_default());
        let request = ResolveRequest {
            selection,
            rules: self.rules,
            resolution: resolution.into(),
            reason,
            author: user(),
        };
        let ResolveResponse { changed_count: resolved, still_true_count: still_true, .. } =
            client.call(client.admin().resolve(request)).await?;
        let lasting = format!(
            "the cause of {} is still there; mend it, or add --accept",
            counted(still_true as usize, "finding")
        );
        match (resolved, still_true) {
            (0, 0) => bail!(NotFound(
                "there is no such finding; `gpuinv health --all` lists them".to_owned()
            )),
            (0, _) => bail!(NotFound(lasting)),
            (_, 0) => Ok(print(&format!("{done} {}.\n", counted(resolved as usize, "finding")))?),
            _ => Ok(print(&format!(
                "{done} {}, but {lasting}.\n",
                counted(resolved as usize, "finding")
            ))?),
        }
    }
}

impl Retire {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = RetireRequest {
            selection: self.picking.selection(),
            reason: self.reason.unwrap_or_default(),
            author: user(),
        };
        tell("Retired", client.call(client.admin().retire(request)).await?.changed)
    }
}
