//! `/healthz` and `/readyz`, for load balancers and container engines.

use std::sync::atomic::Ordering::Relaxed;

use axum::{extract::State, http::StatusCode};

use super::Api;

pub(super) async fn alive() -> &'static str {
    "ok\n"
}

pub(super) async fn ready(State(api): State<Api>) -> (StatusCode, &'static str) {
    match (api.stopping.is_cancelled(), api.writer.statistics.database_is_down.load(Relaxed)) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "the server is stopping\n"),
        (_, true) => (StatusCode::SERVICE_UNAVAILABLE, "the database is down\n"),
        _ => (StatusCode::OK, "ok\n"),
    }
}
