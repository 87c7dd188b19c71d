//! The calls of schedulers: placement and leases.

mod acquire;
mod waiters;

use std::sync::Arc;

use gpuinv_proto::v1::{list_allotments_request::Subject, *};
pub(super) use waiters::Waiters;

use super::{
    Service,
    parts::{Answer, Lane},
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

/// Ties a lease to the caller's token. A scheduler's owner is the token's name, then `/` and what it gave.
fn qualify_owner(caller: &Caller, owner: &mut String) {
    let name = caller.name();
    if owner.is_empty() {
        *owner = name.to_owned();
    } else if caller.role() == Some(Role::Scheduler) && owner.split('/').next() != Some(name) {
        *owner = format!("{name}/{owner}");
    }
}

/// The test of whether a lease is that of `owner`, given in full or as this caller gave it to acquire
/// the lease. An empty `owner` is anyone.
pub(crate) fn is_owned_by(caller: &Caller, owner: String) -> impl Fn(&str) -> bool + use<> {
    let mut qualified = owner.clone();
    qualify_owner(caller, &mut qualified);
    move |other| owner.is_empty() || other == owner || other == qualified
}

impl Service {
    /// A server that cannot write hears no node, so it must not claim that nothing fits.
    fn unless_unwritable(&self, error: RequestError) -> RequestError {
        match (error, self.writer.readiness.failure()) {
            (RequestError::NothingFits(_), Some(_)) => {
                RequestError::Unavailable(CANNOT_TELL.to_owned())
            }
            (error, _) => error,
        }
    }
}

/// Keeps long work off the threads that serve agents.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RequestError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| RequestError::Internal(error.to_string()))
}

async fn lease_message(
    service: &Service,
    fleet: Arc<Fleet>,
    lease: Arc<record::Lease>,
) -> Result<Lease, RequestError> {
    let now_ms = service.now_ms();
    blocking(move || leases::message(&fleet, &lease, now_ms)).await
}

impl Service {
    pub(crate) async fn place(
        &self,
        _: &Caller,
        request: PlaceRequest,
    ) -> Result<PlaceResponse, RequestError> {
        let demand = request.demand.unwrap_or_default();
        let (waiters, service) = (self.queue().await, self.clone());
        let answer = move || {
            let (fleet, now_ms) = (service.writer.fleet(), service.now_ms());
            let holds = placement::place(&fleet, &demand, &queue::reserved_by(&waiters), now_ms);
            let holds = holds.map_err(|error| service.unless_unwritable(error))?;
            let (allotments, abridged) =
                placement::allotments_within_limit(&fleet.ledger, &holds, now_ms);
            Ok(PlaceResponse { revision: fleet.ledger.revision, allotments, abridged })
        };
        self.reads.compute(Lane::Placement, answer).await?
    }

    pub(crate) async fn acquire_lease(
        &self,
        caller: &Caller,
        mut request: AcquireLeaseRequest,
    ) -> Result<AcquireLeaseResponse, RequestError> {
        qualify_owner(caller, &mut request.owner);
        let lease = acquire::acquire(self, request).await?;
        Ok(AcquireLeaseResponse { lease: Some(lease) })
    }

    pub(crate) async fn wait_for_lease(
        &self,
        caller: &Caller,
        request: WaitForLeaseRequest,
    ) -> Answer<WaitForLeaseResponse> {
        let WaitForLeaseRequest { request, since_ms } = request;
        let mut request = request.unwrap_or_default();
        qualify_owner(caller, &mut request.owner);
        waiters::wait(self, request, since_ms)
    }

    pub(crate) async fn renew_lease(
        &self,
        caller: &Caller,
        mut request: RenewLeaseRequest,
    ) -> Result<RenewLeaseResponse, RequestError> {
        qualify_owner(caller, &mut request.owner);
        let lease = self.apply(leases::renew, request).await?;
        let lease = lease_message(self, self.writer.fleet(), lease).await?;
        Ok(RenewLeaseResponse { lease: Some(lease) })
    }

    pub(crate) async fn release_lease(
        &self,
        caller: &Caller,
        mut request: ReleaseLeaseRequest,
    ) -> Result<ReleaseLeaseResponse, RequestError> {
        qualify_owner(caller, &mut request.owner);
        request.force = caller.role().map_or(request.force, |role| role == Role::Admin);
        let revision = self.apply(leases::release, request).await?;
        Ok(ReleaseLeaseResponse { revision })
    }

    pub(crate) async fn list_leases(
        &self,
        caller: &Caller,
        request: ListLeasesRequest,
    ) -> Answer<ListLeasesResponse> {
        let is_wanted = is_owned_by(caller, request.owner);
        self.answer(Lane::Tables, |service, sink| async move {
            let (fleet, now_ms) = (service.writer.fleet(), service.now_ms());
            let mut own = Vec::from_iter(fleet.ledger.leases());
            own.retain(|lease| is_wanted(&lease.owner));
            own.sort_by_key(|lease| lease.revision);
            let own = own.into_iter().map(|lease| leases::message(&fleet, lease, now_ms));
            sink.push_items(own, |leases| ListLeasesResponse {
                revision: fleet.ledger.revision,
                leases,
            })
        })
        .await
    }

    pub(crate) async fn list_allotments(
        &self,
        _: &Caller,
        request: ListAllotmentsRequest,
    ) -> Answer<ListAllotmentsResponse> {
        let (waiters, subject) = (self.queue().await, request.subject);
        self.answer(Lane::Placement, |service, sink| async move {
            let (fleet, now_ms) = (service.writer.fleet(), service.now_ms());
            let holds = match subject {
                Some(Subject::LeaseId(id)) => leases::find(&fleet.ledger, &id)?.holds.clone(),
                Some(Subject::Demand(demand)) => {
                    placement::place(&fleet, &demand, &queue::reserved_by(&waiters), now_ms)
                        .map_err(|error| service.unless_unwritable(error))?
                }
                None => {
                    return Err(RequestError::Invalid("give a lease's id, or a demand".to_owned()));
                }
            };
            let all = placement::allotments(&fleet.ledger, &holds, now_ms);
            let revision = fleet.ledger.revision;
            sink.push_items(all, |allotments| ListAllotmentsResponse { revision, allotments })
        })
        .await
    }

    pub(crate) async fn list_waiters(
        &self,
        _: &Caller,
        _: ListWaitersRequest,
    ) -> Answer<ListWaitersResponse> {
        let message = |waiter: queue::Waiter| Waiter {
            owner: waiter.request.owner.clone(),
            since_ms: waiter.since_ms,
            demand: waiter.request.demand.clone(),
            targets: waiter.request.targets.clone(),
            note: waiter.request.note.clone(),
            reason: waiter.status.reason.unwrap_or_default(),
        };
        let all = self.queue().await.into_iter().map(message);
        self.answer(Lane::Tables, |_, sink| async move {
            sink.push_items(all, |waiters| ListWaitersResponse { waiters })
        })
        .await
    }
}
