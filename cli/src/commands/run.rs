//! `gpuinv run`

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use gpuinv_model::{limits::check_node_name, text::truncate};
use gpuinv_proto::v1::{AcquireLeaseRequest, Demand, ListGpusRequest};
use gpuinv_terminal::{
    Workload,
    program::{NotFound, hostname},
};

use crate::{
    client::Client,
    leasing,
    picking::{Where, parse_millis},
    user::user,
};

const LONGEST_NOTE: usize = 200;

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
    /// Wait until enough are free
    #[arg(long)]
    wait: bool,
    /// This node's name, as its agent has it [default: the host name, without its domain]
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
        let node = self.node.unwrap_or_else(hostname);
        let request = AcquireLeaseRequest {
            demand: Some(Demand {
                gpus_per_node: self.gpus,
                filter: filter_on(client, &node, &self.filter).await?,
                mig_profile: self.mig.unwrap_or_default(),
                ..Demand::default()
            }),
            ttl_ms: self.ttl,
            owner: self.owner.unwrap_or_else(user),
            // Only the program's name, since its arguments may hold secrets.
            note: truncate(&program.to_string_lossy(), LONGEST_NOTE).to_owned(),
            ..AcquireLeaseRequest::default()
        };
        let mut lease = leasing::acquire(client, request.clone(), self.wait).await?;
        let mut environment: Vec<_> =
            lease.allotments.iter().flat_map(|allotment| allotment.environment.clone()).collect();
        environment.push(("GPUINV_LEASE".to_owned(), lease.id.clone()));
        let status = match Workload::start(program, arguments, environment) {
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

/// A filter that is true of the GPUs of this node that match the user's own.
async fn filter_on(client: &Client, node: &str, own: &Where) -> anyhow::Result<String> {
    check_node_name(node)
        .map_err(|rule| anyhow!("'{node}' will not do, since {rule}; give --node"))?;
    // An unknown name would otherwise be told as "no GPU matches", and waited on for ever. This
    // also checks the filter by itself, so that no stray bracket in it can reach other nodes.
    let request = ListGpusRequest { selection: own.of(vec![node.to_owned()]) };
    match client.call(client.fleet().list_gpus(request)).await {
        Err(error) if error.is::<NotFound>() => {
            bail!(NotFound(format!("{error}; give this node's name with --node")))
        }
        known => drop(known?),
    }
    Ok(match own.text() {
        own if own.trim().is_empty() => format!("node = '{node}'"),
        own => format!("({own}) and node = '{node}'"),
    })
}
