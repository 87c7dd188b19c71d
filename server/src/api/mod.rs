//! The transports: gRPC, JSON over HTTP, metrics, the dashboard and the probes. The logic of the calls is in `service`.

mod compression;
mod dashboard;
mod grpc;
mod http;
mod metrics;
mod probes;

use axum::{
    Router,
    http::{Method, StatusCode},
    middleware::from_fn_with_state,
    routing::get,
};
use gpuinv_proto::{
    DESCRIPTOR,
    v1::{
        admin_service_server::AdminServiceServer, agent_service_server::AgentServiceServer,
        asset_service_server::AssetServiceServer, fleet_service_server::FleetServiceServer,
        history_service_server::HistoryServiceServer, job_service_server::JobServiceServer,
        scheduler_service_server::SchedulerServiceServer, trust_service_server::TrustServiceServer,
    },
};
pub(crate) use metrics::MetricsOptions;
pub(crate) use probes::report_readiness;
use tonic::service::Routes;
use tonic_health::server::HealthReporter;

use crate::{auth::Middleware, net::HttpError, service::Service};

/// Returns the handle that sets gRPC's health check, and all routes behind the auth middleware.
pub(crate) fn routes(
    service: &Service,
    metrics: MetricsOptions,
) -> anyhow::Result<(HealthReporter, Routes)> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    let pages = Router::new()
        .route("/", get(dashboard::page))
        .route("/dashboard/{*file}", get(dashboard::file))
        .route("/healthz", get(probes::alive))
        .route("/readyz", get(probes::ready))
        .route("/metrics", get(metrics::serve).with_state((service.clone(), metrics)))
        .merge(http::routes(service))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || HttpError::no_route());
    let grpc = grpc::Grpc(service.clone());
    let routes = Routes::from(compression::compressed(pages.with_state(service.clone())))
        .add_service(AgentServiceServer::new(grpc.clone()))
        .add_service(FleetServiceServer::new(grpc.clone()))
        .add_service(HistoryServiceServer::new(grpc.clone()))
        .add_service(JobServiceServer::new(grpc.clone()))
        .add_service(SchedulerServiceServer::new(grpc.clone()))
        .add_service(AdminServiceServer::new(grpc.clone()))
        .add_service(AssetServiceServer::new(grpc.clone()))
        .add_service(TrustServiceServer::new(grpc))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let keyring = service.auth.as_ref().map(|auth| auth.keyring.clone());
    let middleware = Middleware::new(keyring, service.store.clone(), service.writer.clone());
    let router =
        routes.into_axum_router().layer(from_fn_with_state(middleware, Middleware::handle));
    Ok((reporter, router.into()))
}

async fn wrong_method(method: Method) -> HttpError {
    let why = format!("this route takes no {method}; the header `Allow` says what it takes");
    HttpError::new(StatusCode::METHOD_NOT_ALLOWED, why)
}
