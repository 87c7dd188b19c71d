//! The gRPC services. Each call is forwarded to the method of [`Service`] that has its name.

mod agent;
mod assets;
mod status;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use gpuinv_proto::v1::*;
use tonic::{Request, Response, Status};

use crate::{auth::Caller, service::Service};

#[derive(Clone)]
pub(super) struct Grpc(pub Service);

type Reply<T> = Result<Response<T>, Status>;

/// The caller that the middleware has identified.
fn caller<T>(request: &Request<T>) -> Caller {
    request.extensions().get().cloned().unwrap_or_default()
}

/// Implements a generated trait. A streaming call also names the trait's type for its stream.
macro_rules! forward {
    (
        $service:path,
        unary { $($call:ident($request:ty) -> $response:ty;)* }
        streaming { $($stream_call:ident($stream_request:ty) -> $stream:ident<$part:ty>;)* }
    ) => {
        #[tonic::async_trait]
        impl $service for Grpc {
            $(async fn $call(&self, request: Request<$request>) -> Reply<$response> {
                Ok(Response::new(self.0.$call(&caller(&request), request.into_inner()).await?))
            })*

            $(type $stream = BoxStream<'static, Result<$part, Status>>;)*

            $(async fn $stream_call(&self, request: Request<$stream_request>) -> Reply<Self::$stream> {
                let parts = self.0.$stream_call(&caller(&request), request.into_inner()).await?;
                Ok(Response::new(parts.map_err(Status::from).boxed()))
            })*
        }
    };
}

forward! {
    fleet_service_server::FleetService,
    unary {
        list_fields(ListFieldsRequest) -> ListFieldsResponse;
    }
    streaming {
        list_nodes(ListNodesRequest) -> ListNodesStream<ListNodesResponse>;
        list_gpus(ListGpusRequest) -> ListGpusStream<ListGpusResponse>;
        query(QueryRequest) -> QueryStream<QueryResponse>;
        list_findings(ListFindingsRequest) -> ListFindingsStream<ListFindingsResponse>;
        list_rules(ListRulesRequest) -> ListRulesStream<ListRulesResponse>;
    }
}

forward! {
    history_service_server::HistoryService,
    unary {}
    streaming {
        list_events(ListEventsRequest) -> ListEventsStream<ListEventsResponse>;
        diff(DiffRequest) -> DiffStream<DiffResponse>;
        list_cards(ListCardsRequest) -> ListCardsStream<ListCardsResponse>;
        list_samples(ListSamplesRequest) -> ListSamplesStream<ListSamplesResponse>;
        make_report(MakeReportRequest) -> MakeReportStream<MakeReportResponse>;
    }
}

forward! {
    job_service_server::JobService,
    unary {
        declare_pods(DeclarePodsRequest) -> DeclarePodsResponse;
    }
    streaming {
        list_jobs(ListJobsRequest) -> ListJobsStream<ListJobsResponse>;
        get_job(GetJobRequest) -> GetJobStream<GetJobResponse>;
    }
}

forward! {
    scheduler_service_server::SchedulerService,
    unary {
        place(PlaceRequest) -> PlaceResponse;
        acquire_lease(AcquireLeaseRequest) -> AcquireLeaseResponse;
        renew_lease(RenewLeaseRequest) -> RenewLeaseResponse;
        release_lease(ReleaseLeaseRequest) -> ReleaseLeaseResponse;
    }
    streaming {
        list(ListRequest) -> ListStream<ListResponse>;
        watch(WatchRequest) -> WatchStream<WatchResponse>;
        wait_for_lease(WaitForLeaseRequest) -> WaitForLeaseStream<WaitForLeaseResponse>;
        list_leases(ListLeasesRequest) -> ListLeasesStream<ListLeasesResponse>;
        list_allotments(ListAllotmentsRequest) -> ListAllotmentsStream<ListAllotmentsResponse>;
        list_waiters(ListWaitersRequest) -> ListWaitersStream<ListWaitersResponse>;
    }
}

forward! {
    admin_service_server::AdminService,
    unary {
        label(LabelRequest) -> LabelResponse;
        expect(ExpectRequest) -> ExpectResponse;
        retire(RetireRequest) -> RetireResponse;
        rename(RenameRequest) -> RenameResponse;
        resolve(ResolveRequest) -> ResolveResponse;
        cordon(CordonRequest) -> CordonResponse;
        uncordon(UncordonRequest) -> UncordonResponse;
        add_rule(AddRuleRequest) -> AddRuleResponse;
        remove_rule(RemoveRuleRequest) -> RemoveRuleResponse;
        start_diag(StartDiagRequest) -> StartDiagResponse;
    }
    streaming {}
}

forward! {
    trust_service_server::TrustService,
    unary {
        identify(IdentifyRequest) -> IdentifyResponse;
        create_token(CreateTokenRequest) -> CreateTokenResponse;
        revoke_token(RevokeTokenRequest) -> RevokeTokenResponse;
    }
    streaming {
        list_tokens(ListTokensRequest) -> ListTokensStream<ListTokensResponse>;
    }
}
