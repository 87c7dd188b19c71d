//! The service for schedulers.

mod acquire;
mod waiters;

use std::sync::Arc;

use gpuinv_proto::v1::{
    list_allotments_request::Subject, scheduler_service_server::SchedulerService, *,
};
use tonic::{Request, Response, Status};
pub(super) use waiters::Waiters;

use super::{
    Api, Reply,
    parts::{Answer, Lane, Parts},
    watch,
};
use crate::{
    auth::Caller,
    error::RequestError,
    ops::leases::{self, queue},
    placement,
    state::{Fleet, record},
};

const CANNOT_TELL: &str =
    "the server cannot write to its database, and so cannot tell what is free";

/// A scheduler's leases are its token's: the owner is the token's name, and after a `/` whatever it gave.
fn owned<Q>(request: Request<Q>, owner: fn(&mut Q) -> &mut String) -> Q {
    let (caller, mut request) = (Caller::of(&request), request.into_inner());
    let (name, owner) = (caller.name(), owner(&mut request));
    if owner.is_empty() {
        *owner = name.to_owned();
    } else if caller.role() == Some(Role::Scheduler) && owner.split('/').next() != Some(name) {
        *owner = format!("{name}/{owner}");
    }
    request
}

impl Api {
    /// A server that cannot write hears no node, so it must not claim that nothing fits.
    fn unless_unwritable(&self, refusal: RequestError) -> Status {
        match (refusal, self.writer.readiness.failure()) {
            (RequestError::NothingFits(_), Some(_)) => Status::unavailable(CANNOT_TELL),
            (refusal, _) => refusal.into(),
        }
    }
}

/// Keeps long work off the threads that serve agents.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

async fn lease_message(
    api: &Api,
    fleet: Arc<Fleet>,
    lease: Arc<record::Lease>,
) -> Result<Lease, Status> {
    let now_ms = api.now_ms();
    blocking(move || leases::message(&fleet, &lease, now_ms)).await
}

#[tonic::async_trait]
impl SchedulerService for Api {
    type ListStream = Parts<ListResponse>;
    type WatchStream = Parts<WatchResponse>;
    type ListLeasesStream = Parts<ListLeasesResponse>;
    type WaitForLeaseStream = Parts<WaitForLeaseResponse>;
    type ListAllotmentsStream = Parts<ListAllotmentsResponse>;
    type ListWaitersStream = Parts<ListWaitersResponse>;

    async fn list(&self, request: Request<ListRequest>) -> Answer<ListResponse> {
        watch::list(self, request.into_inner()).await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<WatchResponse> {
        watch::start(self, request.into_inner()).await
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        let demand = request.into_inner().demand.unwrap_or_default();
        let (waiters, api) = (self.queue().await, self.clone());
        let answer = move || {
            let (fleet, now_ms) = (api.writer.fleet(), api.now_ms());
            let holds = placement::place(&fleet, &demand, &queue::reserved_by(&waiters), now_ms);
            let holds = holds.map_err(|refusal| api.unless_unwritable(refusal))?;
            let (allotments, abridged) =
                placement::allotments_within_limit(&fleet.ledger, &holds, now_ms);
            Ok(Response::new(PlaceResponse {
                revision: fleet.ledger.revision,
                allotments,
                abridged,
            }))
        };
        self.reads.compute(Lane::Placement, answer).await?
    }

    async fn acquire_lease(
        &self,
        request: Request<AcquireLeaseRequest>,
    ) -> Reply<AcquireLeaseResponse> {
        let lease = acquire::acquire(self, owned(request, |request| &mut request.owner)).await?;
        Ok(Response::new(AcquireLeaseResponse { lease: Some(lease) }))
    }

    async fn wait_for_lease(
        &self,
        request: Request<WaitForLeaseRequest>,
    ) -> Answer<WaitForLeaseResponse> {
        let WaitForLeaseRequest { request, since_ms } =
            owned(request, |wait| &mut wait.request.get_or_insert_default().owner);
        waiters::wait(self, request.unwrap_or_default(), since_ms).map(Response::new)
    }

    async fn renew_lease(&self, request: Request<RenewLeaseRequest>) -> Reply<RenewLeaseResponse> {
        let request = owned(request, |request| &mut request.owner);
        let lease = self.order(leases::renew, request).await?;
        let lease = lease_message(self, self.writer.fleet(), lease).await?;
        Ok(Response::new(RenewLeaseResponse { lease: Some(lease) }))
    }

    async fn release_lease(
        &self,
        request: Request<ReleaseLeaseRequest>,
    ) -> Reply<ReleaseLeaseResponse> {
        let (role, mut request) =
            (Caller::of(&request).role(), owned(request, |request| &mut request.owner));
        request.force = role.map_or(request.force, |role| role == Role::Admin);
        let revision = self.order(leases::release, request).await?;
        Ok(Response::new(ReleaseLeaseResponse { revision }))
    }

    async fn list_leases(&self, request: Request<ListLeasesRequest>) -> Answer<ListLeasesResponse> {
        let owner = request.into_inner().owner;
        self.answer(Lane::Tables, |api, sink| async move {
            let (fleet, now_ms) = (api.writer.fleet(), api.now_ms());
            let mut own = Vec::from_iter(fleet.ledger.leases());
            own.retain(|lease| owner.is_empty() || lease.owner == owner);
            own.sort_by_key(|lease| lease.revision);
            let own = own.into_iter().map(|lease| leases::message(&fleet, lease, now_ms));
            sink.push_items(own, |leases| ListLeasesResponse {
                revision: fleet.ledger.revision,
                leases,
            })
        })
        .await
    }

    async fn list_allotments(
        &self,
        request: Request<ListAllotmentsRequest>,
    ) -> Answer<ListAllotmentsResponse> {
        let (waiters, subject) = (self.queue().await, request.into_inner().subject);
        self.answer(Lane::Placement, |api, sink| async move {
            let (fleet, now_ms) = (api.writer.fleet(), api.now_ms());
            let holds = match subject {
                Some(Subject::LeaseId(id)) => leases::find(&fleet.ledger, &id)?.holds.clone(),
                Some(Subject::Demand(demand)) => {
                    placement::place(&fleet, &demand, &queue::reserved_by(&waiters), now_ms)
                        .map_err(|refusal| api.unless_unwritable(refusal))?
                }
                None => return Err(Status::invalid_argument("give a lease's id, or a demand")),
            };
            let all = placement::allotments(&fleet.ledger, &holds, now_ms);
            let revision = fleet.ledger.revision;
            sink.push_items(all, |allotments| ListAllotmentsResponse { revision, allotments })
        })
        .await
    }

    async fn list_waiters(&self, _: Request<ListWaitersRequest>) -> Answer<ListWaitersResponse> {
        let message = |waiter: queue::Waiter| Waiter {
            owner: waiter.request.owner.clone(),
            since_ms: waiter.since_ms,
            demand: waiter.request.demand.clone(),
            targets: waiter.request.targets.clone(),
            note: waiter.request.note.clone(),
            reason: waiter.outlook.reason.unwrap_or_default(),
        };
        let all = self.queue().await.into_iter().map(message);
        self.answer(Lane::Tables, |_, sink| async move {
            sink.push_items(all, |waiters| ListWaitersResponse { waiters })
        })
        .await
    }
}
