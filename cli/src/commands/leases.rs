//! `gpuinv place` and `lease`

use std::time::Duration;

use clap::{Args, Subcommand};
use gpuinv_model::{Table, Value};
use gpuinv_proto::v1::{
    self, AcquireLeaseRequest, Demand, ListLeasesRequest, PlaceRequest, ReleaseLeaseRequest,
    RenewLeaseRequest,
};
use gpuinv_terminal::{
    Output, escape,
    program::{NothingFits, note},
    progress,
};

use crate::{
    client::{Client, Outage},
    picking::{Where, parse_millis, user},
    render,
};

const TRY_EVERY: Duration = Duration::from_secs(1);

/// Choose available GPUs for a job, without holding them
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv place --gpus 4 --where 'model ~ h100'\n  \
                        gpuinv place --gpus 8 --nodes 4 --within label.rack\n  gpuinv place --gpus 1 --mig 1g.10gb")]
#[command(mut_arg("gpus", |gpus| gpus.required(true)))]
pub(super) struct Place {
    #[command(flatten)]
    wish: Wish,
    #[command(flatten)]
    output: Output,
}

/// Hold GPUs against other lease holders
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv lease acquire --gpus 2 --ttl 5m")]
pub(super) struct Lease {
    #[command(subcommand)]
    action: Action,
    /// Who holds the lease [default: your user name]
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
        wish: Wish,
        /// How long it lasts unless renewed
        #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_millis)]
        ttl: i64,
        /// Asking again with the same key gives the same lease
        #[arg(long, visible_alias = "idempotency-key", value_name = "TEXT")]
        key: Option<String>,
        /// A note, such as a job id
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        /// Wait until the GPUs are free
        #[arg(long)]
        wait: bool,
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
    /// List the leases that hold
    #[command(after_help = "Example:\n  gpuinv lease list --owner slurm")]
    List,
}

#[derive(Args)]
struct Wish {
    /// How many GPUs, on each node
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// On how many nodes
    #[arg(long, value_name = "M", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    #[command(flatten)]
    filter: Where,
    /// All must have one value of this field, such as clique or label.rack
    #[arg(long, value_name = "FIELD")]
    within: Option<String>,
    /// Ask for MIG devices of this profile, such as 1g.10gb
    #[arg(long, value_name = "PROFILE")]
    mig: Option<String>,
}

impl Wish {
    fn demand(self) -> Option<Demand> {
        let (within, mig_profile) = (self.within.unwrap_or_default(), self.mig.unwrap_or_default());
        Some(Demand {
            gpus_per_node: self.gpus?,
            node_count: self.nodes,
            filter: self.filter.text(),
            within,
            mig_profile,
        })
    }
}

impl Place {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let placed = client
            .call(client.scheduler().place(PlaceRequest { demand: self.wish.demand() }))
            .await?;
        render::placement(self.output, placed.revision, &placed.allotments)
    }
}

impl Lease {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let (mut scheduler, owner) = (client.scheduler(), self.owner.clone().unwrap_or_else(user));
        match self.action {
            Action::Acquire { targets, wish, ttl, key, note, wait } => {
                let (idempotency_key, note) = (key.unwrap_or_default(), note.unwrap_or_default());
                let request = AcquireLeaseRequest {
                    demand: wish.demand(),
                    targets,
                    ttl_ms: ttl,
                    owner,
                    idempotency_key,
                    note,
                };
                render::print_lease(self.output, &acquire(client, request, wait).await?)
            }
            Action::Renew { id, ttl } => {
                let renewed = client
                    .call(scheduler.renew_lease(RenewLeaseRequest { id, ttl_ms: ttl, owner }))
                    .await?;
                render::print_lease(self.output, &renewed.lease.unwrap_or_default())
            }
            Action::Release { id, force } => {
                let request = ReleaseLeaseRequest { id: id.clone(), owner, force };
                let released = client.call(scheduler.release_lease(request)).await?;
                let record = || {
                    Value::record([("id", (&id).into()), ("revision", released.revision.into())])
                };
                let said = || format!("Released {}.\n", escape(&id));
                self.output.document(said, record, || Table::of_records([record()]))
            }
            Action::List => {
                let request = ListLeasesRequest { owner: self.owner.unwrap_or_default() };
                render::print_leases(
                    self.output,
                    &client.all(scheduler.list_leases(request), |part| part.leases).await?,
                )
            }
        }
    }
}

/// While it waits it also outlasts the server's outages, under a key that makes asking again safe.
pub(super) async fn acquire(
    client: &Client,
    mut request: AcquireLeaseRequest,
    wait: bool,
) -> anyhow::Result<v1::Lease> {
    if wait && request.idempotency_key.is_empty() {
        request.idempotency_key = format!("{:016x}", fastrand::u64(..));
    }
    let mut told = false;
    loop {
        match client.call(client.scheduler().acquire_lease(request.clone())).await {
            Err(error) if wait && (error.is::<NothingFits>() || error.is::<Outage>()) => {
                if !std::mem::replace(&mut told, true) {
                    note(&format!("{error}; waiting"));
                }
            }
            answer => return Ok(answer?.lease.unwrap_or_default()),
        }
        progress::update("Waiting for GPUs");
        tokio::time::sleep(TRY_EVERY).await;
    }
}
