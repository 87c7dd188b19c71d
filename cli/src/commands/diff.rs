//! `gpuinv diff`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::time::parse_time;
use gpuinv_proto::v1::DiffRequest;
use gpuinv_terminal::Output;

use crate::{render, selector_args::Where};

/// Show what differs between the inventories of two times
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv diff 7d\n  gpuinv diff 2026-03-01 2026-04-01 --where 'node in gpu[01-16]'"
)]
pub(super) struct Diff {
    /// The earlier time: an age such as 7d, a date, or RFC 3339
    #[arg(value_name = "TIME", value_parser = parse_time)]
    from: i64,
    /// The later time [default: now]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    to: Option<i64>,
    #[command(flatten)]
    filter: Where,
    #[command(flatten)]
    output: Output,
}

impl Diff {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = DiffRequest {
            selection: self.filter.with_targets(Vec::new()),
            from_ms: self.from,
            to_ms: self.to,
        };
        let differences =
            client.all(client.history().diff(request), |part| part.differences).await?;
        render::print_differences(self.output, &differences)
    }
}
