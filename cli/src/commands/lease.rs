//! `gpuinv lease`

use clap::{Args, Subcommand};
use gpuinv_client::Client;
use gpuinv_model::answers::leases::released;
use gpuinv_program::NotFound;
use gpuinv_proto::v1::{
    AcquireLeaseRequest, ListLeasesRequest, ListWaitersRequest, ReleaseLeaseRequest,
    RenewLeaseRequest,
};
use gpuinv_terminal::Output;

use super::demand_args::DemandArgs;
use crate::{
    leasing::{self, WaitArgs},
    render,
    selector_args::parse_millis,
    user::user,
};

/// Hold GPUs, so that no other lease gets them
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv lease acquire --gpus 2 --ttl 5m")]
pub(super) struct Lease {
    #[command(subcommand)]
    action: Action,
    /// Who holds the lease [default: your user name; for list and queue, anyone]
    #[arg(long, global = true, env = "GPUINV_OWNER", value_name = "NAME")]
    owner: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Choose and hold GPUs in one step, or hold the ones named
    #[command(
        after_help = "Examples:\n  gpuinv lease acquire --gpus 2 --ttl 5m\n  gpuinv lease acquire gpu01/0 gpu01/1 --ttl 2d --key job-4711"
    )]
    Acquire {
        /// GPUs or MIG devices to hold, in place of --gpus
        #[arg(value_name = "TARGET", required_unless_present = "gpus", conflicts_with_all = ["gpus", "nodes", "within", "mig", "filters"])]
        targets: Vec<String>,
        #[command(flatten)]
        demand: DemandArgs,
        /// How long it lasts unless renewed
        #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_millis)]
        ttl: i64,
        /// Asking again with the same key gives the same lease
        #[arg(long, visible_alias = "idempotency-key", value_name = "TEXT")]
        key: Option<String>,
        /// A note, such as a job id
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        #[command(flatten)]
        wait: WaitArgs,
    },
    /// Make a lease last longer
    #[command(after_help = "Example:\n  gpuinv lease renew 812-5f3a9c --ttl 1h")]
    Renew {
        /// The lease's id
        id: String,
        /// How long from now [default: as long as at first]
        #[arg(long, value_name = "DURATION", value_parser = parse_millis)]
        ttl: Option<i64>,
    },
    /// End a lease
    #[command(after_help = "Example:\n  gpuinv lease release 812-5f3a9c")]
    Release {
        /// The lease's id
        id: String,
        /// End it whoever holds it, on a server without tokens. An admin token needs no flag
        #[arg(long)]
        force: bool,
    },
    /// List the leases in force
    #[command(after_help = "Example:\n  gpuinv lease list --owner slurm")]
    List,
    /// List the requests that wait for GPUs, first in line first
    #[command(after_help = "Example:\n  gpuinv lease queue")]
    Queue,
}

impl Lease {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let (mut scheduler, owner) = (client.scheduler(), self.owner.clone().unwrap_or_else(user));
        match self.action {
            Action::Acquire { targets, demand, ttl, key, note, wait } => {
                let request = AcquireLeaseRequest {
                    demand: demand.demand(),
                    targets,
                    ttl_ms: ttl,
                    owner,
                    idempotency_key: key.unwrap_or_default(),
                    note: note.unwrap_or_default(),
                };
                let mut lease = leasing::acquire(client, request, wait).await?;
                leasing::complete(client, &mut lease).await?;
                render::print_lease(self.output, &lease)
            }
            Action::Renew { id, ttl } => {
                let request = RenewLeaseRequest { id, ttl_ms: ttl, owner };
                let renewed = client.call(scheduler.renew_lease(request)).await?;
                let mut lease = renewed.lease.unwrap_or_default();
                leasing::complete(client, &mut lease).await?;
                render::print_lease(self.output, &lease)
            }
            Action::Release { id, force } => {
                self.output.refuse_hostlist()?;
                let request = ReleaseLeaseRequest { id: id.clone(), owner, force };
                let revision = client.call(scheduler.release_lease(request)).await?.revision;
                self.output.record(&format!("Released {id}."), released(&id, revision))
            }
            Action::List => {
                let request = ListLeasesRequest { owner: self.owner.unwrap_or_default() };
                let mut leases = Vec::new();
                for mut lease in client.all(scheduler.list_leases(request), |it| it.leases).await? {
                    match leasing::complete(client, &mut lease).await {
                        Ok(()) => leases.push(lease),
                        // The lease has ended since it was listed.
                        Err(error) if error.is::<NotFound>() => {}
                        Err(error) => return Err(error),
                    }
                }
                render::print_leases(self.output, &leases)
            }
            Action::Queue => {
                self.output.refuse_hostlist()?;
                let call = scheduler.list_waiters(ListWaitersRequest {});
                let mut queue = Vec::from_iter((1..).zip(client.all(call, |it| it.waiters).await?));
                queue.retain(|(_, it)| self.owner.as_ref().is_none_or(|owner| *owner == it.owner));
                render::print_queue(self.output, &queue)
            }
        }
    }
}
