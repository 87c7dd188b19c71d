//! `gpuinv cordon` and `uncordon`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_program::note;
use gpuinv_proto::v1::{Changed, CordonRequest, UncordonRequest};
use gpuinv_terminal::Output;

use crate::{
    render::output_changed,
    selector_args::{SelectorArgs, parse_millis},
    user::user,
};

/// Keep new work off nodes or GPUs, and mute their findings
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv cordon gpu01/3 --reason 'fan rattles'\n  gpuinv cordon 'gpu[01-08]' --reason firmware --for 4h\n  gpuinv cordon gpu01/3 --reason 'new card' --until-verified"
)]
pub(super) struct Cordon {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Why; it is shown wherever the cordon is
    #[arg(long, short, value_name = "TEXT")]
    reason: String,
    /// Lift the cordon after this long [default: never]
    #[arg(long = "for", visible_alias = "expires", value_name = "DURATION", value_parser = parse_millis)]
    ttl_ms: Option<i64>,
    /// Lift it once the cards then in the node or slot have passed `gpuinv diag --level full`
    #[arg(long)]
    until_verified: bool,
    #[command(flatten)]
    output: Output,
}

/// Lift cordons
#[derive(Args)]
#[command(after_help = "A GPU's cordon for another reason stays when its node's is lifted.\n\n\
                        Examples:\n  gpuinv uncordon gpu01\n  gpuinv uncordon gpu01/3\n  \
                        gpuinv uncordon gpu01 --where cordoned    # the node's and its GPUs'")]
pub(super) struct Uncordon {
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    output: Output,
}

impl Cordon {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.output.refuse_hostlist()?;
        let request = CordonRequest {
            selection: self.selector.selection(),
            reason: self.reason,
            ttl_ms: self.ttl_ms,
            until_verified: self.until_verified,
            author: user(),
        };
        let changed = client.call(client.admin().cordon(request)).await?.changed;
        note_kept(changed.as_ref(), "which lasts longer; give its reason to change it");
        output_changed(self.output, "Cordoned", changed)
    }
}

impl Uncordon {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.output.refuse_hostlist()?;
        let request = UncordonRequest { selection: self.selector.selection(), author: user() };
        let changed = client.call(client.admin().uncordon(request)).await?.changed;
        note_kept(changed.as_ref(), "which is its own; name it to lift that");
        output_changed(self.output, "Uncordoned", changed)
    }
}

fn note_kept(changed: Option<&Changed>, why: &str) {
    for place in changed.iter().flat_map(|changed| &changed.kept_cordons) {
        note(&format!("{place} keeps its cordon, {why}."));
    }
}
