//! `gpuinv run`

mod this_node;

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Context, bail};
use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::text::truncate;
use gpuinv_program::Workload;
use gpuinv_proto::v1::{AcquireLeaseRequest, Demand};

use crate::{
    leasing::{self, WaitArgs},
    selector_args::{Where, parse_millis},
    user::user,
};

const MAX_NOTE_BYTES: usize = 200;

/// Lease GPUs on this node, and run a command on them
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv run --gpus 2 --wait -- python train.py\n\n\
                        The exit status is the command's. An outage of the server does not stop the command.")]
pub(super) struct Run {
    /// How many GPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    gpus: u32,
    #[command(flatten)]
    filter: Where,
    /// Ask for MIG devices of this profile, such as 1g.10gb, in place of whole GPUs
    #[arg(long, value_name = "PROFILE")]
    mig: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
    /// This node's name, as its agent has it [default: the node that has this machine's boot id or GPUs]
    #[arg(long, visible_alias = "name", env = "GPUINV_NAME", value_name = "NODE")]
    node: Option<String>,
    /// How long the GPUs stay held if this program is killed
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_millis)]
    ttl: i64,
    /// Who holds the lease [default: your user name]
    #[arg(long, env = "GPUINV_OWNER", value_name = "NAME")]
    owner: Option<String>,
    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("name a command after --")?;
        let node = this_node::find(client, self.node).await?;
        let request = AcquireLeaseRequest {
            demand: Some(Demand {
                gpus_per_node: self.gpus,
                filter: self.filter.text(),
                node: node.clone(),
                mig_profile: self.mig.unwrap_or_default(),
                ..Demand::default()
            }),
            ttl_ms: self.ttl,
            owner: self.owner.unwrap_or_else(user),
            // Only the program's name, since its arguments may hold secrets.
            note: truncate(&program.to_string_lossy(), MAX_NOTE_BYTES).to_owned(),
            ..AcquireLeaseRequest::default()
        };
        let mut lease = leasing::acquire(client, request.clone(), self.wait).await?;
        if lease.allotments.iter().any(|allotment| allotment.node != node) {
            leasing::release(client, lease).await;
            bail!("the server is older than this program, and chose another node; upgrade it");
        }
        let mut environment: Vec<_> =
            lease.allotments.iter().flat_map(|allotment| allotment.environment.clone()).collect();
        environment.push(("GPUINV_LEASE".to_owned(), lease.id.clone()));
        let status = match Workload::start_supervised(program, arguments, environment) {
            Ok(mut workload) => tokio::select! {
                status = workload.wait() => status,
                never = leasing::keep(client, &mut lease, request) => match never {},
            },
            Err(status) => Ok(status),
        };
        leasing::release(client, lease).await;
        Ok(status?.into())
    }
}
