//! The service for schedulers.

use gpuinv_proto::v1::{scheduler_service_server::SchedulerService, *};
use tonic::{Request, Response, Status};

use super::{
    Api, Reply,
    parts::{self, Answer, Parts},
    watch,
};
use crate::{orders::leases, placement, trust::Caller};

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

#[tonic::async_trait]
impl SchedulerService for Api {
    type ListStream = Parts<ListResponse>;
    type WatchStream = Parts<WatchResponse>;
    type ListLeasesStream = Parts<ListLeasesResponse>;

    async fn list(&self, request: Request<ListRequest>) -> Answer<ListResponse> {
        watch::list(self, request.into_inner()).await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<WatchResponse> {
        watch::start(self, request.into_inner()).await
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        let (fleet, now_ms) = (self.writer.fleet(), self.now_ms());
        let place = move || {
            let holds =
                placement::place(&fleet, &request.into_inner().demand.unwrap_or_default(), now_ms)?;
            let allotments = placement::allotments(&fleet.ledger, &holds, now_ms);
            Ok(Response::new(PlaceResponse { revision: fleet.ledger.revision, allotments }))
        };
        tokio::task::spawn_blocking(place)
            .await
            .map_err(|error| Status::internal(error.to_string()))?
    }

    async fn acquire_lease(
        &self,
        request: Request<AcquireLeaseRequest>,
    ) -> Reply<AcquireLeaseResponse> {
        let lease =
            Some(self.order(leases::acquire, owned(request, |request| &mut request.owner)).await?);
        Ok(Response::new(AcquireLeaseResponse { lease }))
    }

    async fn renew_lease(&self, request: Request<RenewLeaseRequest>) -> Reply<RenewLeaseResponse> {
        let lease =
            Some(self.order(leases::renew, owned(request, |request| &mut request.owner)).await?);
        Ok(Response::new(RenewLeaseResponse { lease }))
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
        let (fleet, owner) = (self.writer.fleet(), request.into_inner().owner);
        let now_ms = self.now_ms();
        parts::computed(move || {
            let mut own: Vec<_> = fleet
                .ledger
                .leases()
                .filter(|lease| owner.is_empty() || lease.owner == owner)
                .collect();
            own.sort_by_key(|lease| lease.revision);
            let own = own.into_iter().map(|lease| leases::message(&fleet, lease, now_ms));
            Ok(parts::grouped(own, |leases| ListLeasesResponse {
                revision: fleet.ledger.revision,
                leases,
            }))
        })
        .await
    }
}

/// The requests that wait for GPUs.
#[derive(Clone, Default)]
pub(super) struct Waiters {}
