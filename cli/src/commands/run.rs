//! `gpuinv run`

use std::{convert::Infallible, ffi::OsString, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use gpuinv_model::{limits::check_node_name, text::truncate};
use gpuinv_proto::v1::{
    AcquireLeaseRequest, Demand, Gpu, Lease, ListGpusRequest, ReleaseLeaseRequest,
    RenewLeaseRequest,
};
use gpuinv_terminal::{
    Workload,
    program::{NotFound, hostname, note},
};
use tokio::time::{sleep, timeout};

use super::leases::acquire;
use crate::{
    client::Client,
    picking::{Where, parse_millis, user},
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A lease that cannot be released expires.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Lease GPUs on this node, and run a command on them
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv run --gpus 2 --wait -- python train.py\n\n\
                        The exit status is the command's. An outage of the server does not stop it.")]
pub(super) struct Run {
    /// How many GPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    gpus: u32,
    #[command(flatten)]
    filter: Where,
    /// Ask for MIG devices of this profile, such as 1g.10gb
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
        check_node_name(&node)
            .map_err(|rule| anyhow::anyhow!("'{node}' will not do, since {rule}; give --node"))?;
        // An unknown name would otherwise be told as "no GPU matches", and waited on for ever. This
        // also checks the filter by itself, so that no stray bracket in it can reach other nodes.
        let request = ListGpusRequest { selection: self.filter.of(vec![node.clone()]) };
        match client.call(client.fleet().list_gpus(request)).await {
            Err(error) if error.is::<NotFound>() => {
                bail!(NotFound(format!("{error}; give this node's name with --node")))
            }
            known => drop(known?),
        }
        let filter = match self.filter.text() {
            own if own.trim().is_empty() => format!("node = '{node}'"),
            own => format!("({own}) and node = '{node}'"),
        };
        let request = AcquireLeaseRequest {
            demand: Some(Demand {
                gpus_per_node: self.gpus,
                filter,
                mig_profile: self.mig.unwrap_or_default(),
                ..Demand::default()
            }),
            ttl_ms: self.ttl,
            owner: self.owner.unwrap_or_else(user),
            // Its arguments may hold secrets.
            note: truncate(&program.to_string_lossy(), 200).to_owned(),
            ..AcquireLeaseRequest::default()
        };
        let mut lease = acquire(client, request.clone(), self.wait).await?;
        let mut environment: Vec<_> =
            lease.allotments.iter().flat_map(|allotment| allotment.environment.clone()).collect();
        environment.push(("GPUINV_LEASE".to_owned(), lease.id.clone()));
        let status = match Workload::start(program, arguments, environment) {
            Ok(mut workload) => tokio::select! {
                status = workload.wait() => status,
                never = keep(client, &mut lease, request) => match never {},
            },
            Err(status) => Ok(status),
        };
        let request = ReleaseLeaseRequest { id: lease.id, owner: lease.owner, force: false };
        match timeout(RELEASE_TIMEOUT, client.call(client.scheduler().release_lease(request))).await
        {
            Ok(Ok(_)) => {}
            Ok(Err(error)) if error.is::<NotFound>() => {}
            _ => note("gpuinv: the lease could not be released, and will expire"),
        }
        Ok(status?.into())
    }
}

/// Renews the lease, and claims the same GPUs again if it has lapsed.
async fn keep(client: &Client, lease: &mut Lease, first: AcquireLeaseRequest) -> Infallible {
    let every = Duration::from_millis(first.ttl_ms.unsigned_abs() / 3);
    let is_mig = first.demand.as_ref().is_some_and(|demand| !demand.mig_profile.trim().is_empty());
    let place = |gpu: &Gpu| Some(format!("{}/{}", gpu.node, gpu.facts.as_ref()?.slot));
    let targets = lease.allotments.iter().flat_map(|allotment| match is_mig {
        true => allotment.uuids.clone(),
        false => allotment.gpus.iter().filter_map(place).collect(),
    });
    let claim = AcquireLeaseRequest {
        demand: None,
        targets: targets.collect(),
        idempotency_key: lease.id.clone(),
        ..first
    };
    let mut troubled = false;
    loop {
        sleep(if troubled { RETRY_AFTER.min(every) } else { every }).await;
        let request =
            RenewLeaseRequest { id: lease.id.clone(), ttl_ms: None, owner: lease.owner.clone() };
        let kept = match client.call(client.scheduler().renew_lease(request)).await {
            Err(error) if error.is::<NotFound>() => {
                acquire(client, claim.clone(), false).await.map(|new| *lease = new)
            }
            renewed => renewed.map(drop),
        };
        if let (Err(error), false) = (&kept, troubled) {
            note(&format!("gpuinv: cannot keep the lease: {error}; the command goes on"));
        }
        troubled = kept.is_err();
    }
}
