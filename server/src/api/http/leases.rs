//! The routes of schedulers: placement and leases.

use std::num::NonZeroU32;

use futures_util::TryStreamExt;
use gpuinv_model::{
    answers::{leases, table_of},
    time::MINUTE,
};
use gpuinv_proto::v1::{list_allotments_request::Subject, *};
use gpuinv_terminal::{Encoding, RowEncoder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    endpoint::{Call, Endpoint, Gives, Reply, endpoint},
    output::{object, write},
    parameters::{Duration, Filter, Targets},
    schemas::named,
};
use crate::{
    auth::Caller,
    error::RequestError,
    service::{Lane, Service, is_owned_by},
};

const DEFAULT_TTL: i64 = 5 * MINUTE;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        endpoint("GET /v1/placement", "place", Gives::Object(named("Placement")), place),
        endpoint("GET /v1/leases", "list_leases", Gives::Rows(named("Lease")), list),
        endpoint("POST /v1/leases", "acquire_lease", Gives::Created(named("Lease")), acquire),
        endpoint("POST /v1/leases/{id}/renew", "renew_lease", Gives::Object(named("Lease")), renew),
        endpoint(
            "DELETE /v1/leases/{id}",
            "release_lease",
            Gives::Object(named("Released")),
            release,
        ),
        endpoint("GET /v1/queue", "list_waiters", Gives::Rows(named("Waiter")), queue),
    ]
}

/// Chooses available GPUs without holding them, as `gpuinv place`. Status 409 says why nothing fits.
#[derive(Deserialize, JsonSchema)]
struct Place {
    /// How many GPUs, on each node
    gpus: NonZeroU32,
    /// On how many nodes. The default is 1
    nodes: Option<NonZeroU32>,
    #[serde(default)]
    r#where: Filter,
    /// All the GPUs must share their value of this field, such as `clique` or `label.rack`
    within: Option<String>,
    /// Ask for MIG devices of this profile, such as `1g.10gb`, in place of whole GPUs
    mig: Option<String>,
}

impl From<Place> for Demand {
    fn from(given: Place) -> Self {
        Self {
            gpus_per_node: given.gpus.get(),
            node_count: given.nodes.map_or(1, NonZeroU32::get),
            filter: given.r#where.0,
            within: given.within.unwrap_or_default(),
            mig_profile: given.mig.unwrap_or_default(),
            ..Self::default()
        }
    }
}

async fn place(call: Call, given: Place) -> Reply {
    let (caller, demand) = (call.caller.clone(), Subject::Demand(given.into()));
    call.in_one_turn(Lane::Allotments, |service, text| async move {
        let all = allotments(&service, &caller, demand).await?;
        object(&text, leases::placement(all.revision, &all.allotments))
    })
    .await
}

async fn allotments(
    service: &Service,
    caller: &Caller,
    subject: Subject,
) -> Result<ListAllotmentsResponse, RequestError> {
    let request = ListAllotmentsRequest { subject: Some(subject) };
    let (mut parts, mut all) = (service.list_allotments(caller, request).await?, Vec::new());
    let mut revision = 0;
    while let Some(part) = parts.try_next().await? {
        revision = part.revision;
        all.extend(part.allotments);
    }
    Ok(ListAllotmentsResponse { revision, allotments: all })
}

/// Fetches what gRPC's limit on a message has left out of a large lease.
async fn complete(
    service: &Service,
    caller: &Caller,
    mut lease: Lease,
) -> Result<Lease, RequestError> {
    if lease.abridged {
        let subject = Subject::LeaseId(lease.id.clone());
        lease.allotments = allotments(service, caller, subject).await?.allotments;
    }
    Ok(lease)
}

async fn give_lease(call: &Call, lease: Option<Lease>) -> Reply {
    let (caller, lease) = (call.caller.clone(), lease.unwrap_or_default());
    // A lease of the usual size does not queue behind searches for GPUs.
    let lane = if lease.abridged { Lane::Allotments } else { Lane::Rows };
    call.in_one_turn(lane, |service, text| async move {
        let lease = complete(&service, &caller, lease).await?;
        object(&text, leases::lease(&lease))
    })
    .await
}

/// The leases in force, oldest first, as `gpuinv lease list`.
#[derive(Deserialize, JsonSchema)]
struct List {
    /// Only this owner's
    owner: Option<String>,
}

async fn list(call: Call, given: List) -> Reply {
    let request = ListLeasesRequest { owner: given.owner.unwrap_or_default() };
    let (caller, encoding) = (call.caller.clone(), call.encoding);
    call.in_one_turn(Lane::Allotments, move |service, text| async move {
        let mut parts = service.list_leases(&caller, request).await?;
        let mut encoder = RowEncoder::new(encoding);
        write(&text, |out| encoder.write(out, table_of(&[], leases::lease_summary)))?;
        while let Some(part) = parts.try_next().await? {
            for lease in part.leases {
                let lease = match complete(&service, &caller, lease).await {
                    // It has ended since it was listed.
                    Err(RequestError::NotFound(_)) => continue,
                    lease => lease?,
                };
                write(&text, |out| match encoding {
                    Encoding::Csv => encoder.write(out, table_of(&[lease], leases::lease_summary)),
                    _ => encoder.write_document(out, leases::lease(&lease)),
                })?;
            }
        }
        text.push(encoder.finish().into())
    })
    .await
}

/// Chooses and holds GPUs in one step, or holds named ones, as `gpuinv lease acquire`. Status 409 says why it cannot.
#[derive(Deserialize, JsonSchema)]
struct Acquire {
    /// How many GPUs, on each node
    gpus: Option<NonZeroU32>,
    /// On how many nodes. The default is 1
    nodes: Option<NonZeroU32>,
    #[serde(default)]
    r#where: Filter,
    /// All the GPUs must share their value of this field
    within: Option<String>,
    /// Ask for MIG devices of this profile, in place of whole GPUs
    mig: Option<String>,
    /// GPUs or MIG devices to hold, in place of `gpus`
    #[serde(default)]
    target: Targets,
    /// How long it lasts unless renewed. The default is 5m
    ttl: Option<Duration>,
    /// Asking again with the same key gives the same lease
    key: Option<String>,
    /// A note, such as a job id
    note: Option<String>,
    /// Who holds it. The default is the token's name
    owner: Option<String>,
}

async fn acquire(call: Call, given: Acquire) -> Reply {
    let Acquire { gpus, nodes, r#where, within, mig, .. } = given;
    let narrows = nodes.is_some() || !r#where.0.is_empty() || within.is_some() || mig.is_some();
    if gpus.is_none() && narrows {
        let why = "nodes, where, within and mig go with gpus, and not with target";
        return Err(RequestError::Invalid(why.to_owned()).into());
    }
    let request = AcquireLeaseRequest {
        demand: gpus.map(|gpus| Place { gpus, nodes, r#where, within, mig }.into()),
        targets: given.target.0,
        ttl_ms: given.ttl.map_or(DEFAULT_TTL, |ttl| ttl.0),
        owner: given.owner.unwrap_or_default(),
        idempotency_key: given.key.unwrap_or_default(),
        note: given.note.unwrap_or_default(),
    };
    give_lease(&call, call.service.acquire_lease(&call.caller, request).await?.lease).await
}

/// Makes a lease last longer, as `gpuinv lease renew`. Status 404 means that it has ended.
#[derive(Deserialize, JsonSchema)]
struct Renew {
    /// The lease's id
    id: String,
    /// How long from now. The default is as long as at first
    ttl: Option<Duration>,
    /// The owner, if one was given when it was acquired
    owner: Option<String>,
}

async fn renew(call: Call, given: Renew) -> Reply {
    let request = RenewLeaseRequest {
        id: given.id,
        ttl_ms: given.ttl.map(|ttl| ttl.0),
        owner: given.owner.unwrap_or_default(),
    };
    give_lease(&call, call.service.renew_lease(&call.caller, request).await?.lease).await
}

/// Ends a lease, as `gpuinv lease release`.
#[derive(Deserialize, JsonSchema)]
struct Release {
    /// The lease's id
    id: String,
    /// The owner, if one was given when it was acquired
    owner: Option<String>,
    /// End it whoever holds it, on a server without tokens. An admin token needs no such parameter
    #[serde(default)]
    force: bool,
}

async fn release(call: Call, Release { id, owner, force }: Release) -> Reply {
    let request = ReleaseLeaseRequest { id: id.clone(), owner: owner.unwrap_or_default(), force };
    let revision = call.service.release_lease(&call.caller, request).await?.revision;
    call.record(leases::released(&id, revision)).await
}

/// The requests that wait for GPUs, first in line first, as `gpuinv lease queue`.
#[derive(Deserialize, JsonSchema)]
struct Queue {
    /// Only this owner's
    owner: Option<String>,
}

async fn queue(call: Call, given: Queue) -> Reply {
    let parts = call.service.list_waiters(&call.caller, ListWaitersRequest {}).await?;
    let is_wanted = is_owned_by(&call.caller, given.owner.unwrap_or_default());
    let mut positions = 1..;
    call.rows(parts, move |part| {
        let waiters = part.waiters.into_iter().zip(&mut positions);
        let mut waiters = Vec::from_iter(waiters.map(|(waiter, position)| (position, waiter)));
        waiters.retain(|(_, it)| is_wanted(&it.owner));
        table_of(&waiters, leases::waiter)
    })
    .await
}
