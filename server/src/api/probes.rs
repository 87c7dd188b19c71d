//! `/healthz` and `/readyz`, for load balancers and container engines.

use axum::{extract::State, http::StatusCode};

use super::Api;

pub(super) async fn alive() -> &'static str {
    "ok\n"
}

/// It needs no token, so the cause is left to the log and to `gpuinv health`.
pub(super) async fn ready(State(api): State<Api>) -> (StatusCode, &'static str) {
    match (api.stopping.is_cancelled(), api.writer.readiness.failure()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "the server is stopping\n"),
        (_, Some(_)) => {
            (StatusCode::SERVICE_UNAVAILABLE, "the database is down, or cannot be written\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}
