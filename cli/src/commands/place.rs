//! `gpuinv place`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_proto::v1::list_allotments_request::Subject;
use gpuinv_terminal::Output;

use super::demand_args::DemandArgs;
use crate::{leasing, render};

/// Choose available GPUs for a job, without holding them
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv place --gpus 4 --where 'model ~ h100'\n  \
                        gpuinv place --gpus 8 --nodes 4 --within label.rack\n  gpuinv place --gpus 1 --mig 1g.10gb")]
#[command(mut_arg("gpus", |gpus| gpus.required(true)))]
pub(super) struct Place {
    #[command(flatten)]
    demand: DemandArgs,
    #[command(flatten)]
    output: Output,
}

impl Place {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let demand = Subject::Demand(self.demand.demand().unwrap_or_default());
        let (revision, allotments) = leasing::list_allotments(client, demand).await?;
        render::print_placement(self.output, revision, &allotments)
    }
}
