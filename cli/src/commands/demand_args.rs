//! The flags that say which GPUs a job needs, for `place` and `lease acquire`.

use clap::Args;
use gpuinv_proto::v1::Demand;

use crate::selector_args::Where;

#[derive(Args)]
pub(super) struct DemandArgs {
    /// How many GPUs, on each node
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// On how many nodes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    #[command(flatten)]
    filter: Where,
    /// All the GPUs must share their value of this field, such as clique or label.rack
    #[arg(long, value_name = "FIELD")]
    within: Option<String>,
    /// Ask for MIG devices of this profile, such as 1g.10gb, in place of whole GPUs
    #[arg(long, value_name = "PROFILE")]
    mig: Option<String>,
}

impl DemandArgs {
    /// `None` without --gpus.
    pub(super) fn demand(self) -> Option<Demand> {
        Some(Demand {
            gpus_per_node: self.gpus?,
            node_count: self.nodes,
            filter: self.filter.text(),
            within: self.within.unwrap_or_default(),
            mig_profile: self.mig.unwrap_or_default(),
            ..Demand::default()
        })
    }
}
