//! `gpuinv resolve`

use anyhow::bail;
use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::text::counted;
use gpuinv_program::NotFound;
use gpuinv_proto::v1::{Resolution, ResolveRequest};
use gpuinv_terminal::print_line;

use crate::{selector_args::SelectorArgs, user::user};

const NO_SUCH_FINDING: &str = "there is no such finding; `gpuinv health --all` lists them";

/// Clear findings, or accept them as normal
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv resolve gpu01/3 --rule xid --reason 'GPU was reset'\n  \
                        gpuinv resolve --rule driver_differs --where 'label.pool = canary' --accept"
)]
pub(super) struct Resolve {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Only findings of these rules
    #[arg(long = "rule", value_name = "RULE,...", value_delimiter = ',')]
    rules: Vec<String>,
    /// Accept them as normal, also when they come again
    #[arg(long)]
    accept: bool,
    /// Let findings that were cleared or accepted count again
    #[arg(long, conflicts_with = "accept")]
    undo: bool,
    /// Why, for the history
    #[arg(long, short, value_name = "TEXT")]
    reason: Option<String>,
}

impl Resolve {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let (resolution, done) = match (self.accept, self.undo) {
            (true, _) => (Resolution::Accept, "Accepted"),
            (_, true) => (Resolution::Undo, "Brought back"),
            _ => (Resolution::Clear, "Cleared"),
        };
        let request = ResolveRequest {
            selection: self.selector.selection(),
            rules: self.rules,
            resolution: resolution.into(),
            reason: self.reason.unwrap_or_default(),
            author: user(),
        };
        let answer = client.call(client.admin().resolve(request)).await?;
        let [changed, still_true] = [answer.changed_count, answer.still_true_count]
            .map(|count| counted(count as usize, "finding"));
        let lasting = format!("the cause of {still_true} is still there; mend it, or add --accept");
        let line = match (answer.changed_count, answer.still_true_count) {
            (0, 0) => bail!(NotFound(NO_SUCH_FINDING.to_owned())),
            (0, _) => bail!(NotFound(lasting)),
            (_, 0) => format!("{done} {changed}."),
            _ => format!("{done} {changed}, but {lasting}."),
        };
        Ok(print_line(&line)?)
    }
}
