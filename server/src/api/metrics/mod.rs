//! `/metrics`, for Prometheus.

use axum::{extract::State, response::IntoResponse};

use super::Api;

/// How the metrics are served.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct MetricsOptions {}

pub(super) async fn serve(State(api): State<Api>) -> impl IntoResponse {
    format!("gpuinv_agents_connected {}\n", api.sessions.count())
}
