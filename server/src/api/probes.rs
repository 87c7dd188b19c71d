//! `/healthz`, `/readyz` and gRPC's health check, for load balancers and container engines.

use axum::{extract::State, http::StatusCode};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{service::Service, store::readiness::Readiness};

pub(super) async fn alive() -> &'static str {
    "ok\n"
}

/// This route needs no token, so it leaves the details to the log and to `gpuinv health`.
pub(super) async fn ready(State(service): State<Service>) -> (StatusCode, &'static str) {
    match (service.stopping.is_cancelled(), service.writer.readiness.failure()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "the server is stopping\n"),
        (_, Some(_)) => {
            (StatusCode::SERVICE_UNAVAILABLE, "the database is down, or cannot be written\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}

/// Keeps the answer of gRPC's health check current.
pub(crate) async fn report_readiness(readiness: Readiness, reporter: HealthReporter) {
    loop {
        readiness.until(false).await;
        reporter.set_service_status("", ServingStatus::NotServing).await;
        readiness.until(true).await;
        reporter.set_service_status("", ServingStatus::Serving).await;
    }
}
