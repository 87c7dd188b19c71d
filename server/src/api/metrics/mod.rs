//! `/metrics`, for Prometheus.

mod dcgm;
mod exposition;
mod own;
mod standing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;

use super::Api;
use crate::fleet::Fleet;

/// How the metrics are served.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct MetricsOptions {
    /// Which of dcgm-exporter's metrics /metrics has for each GPU
    #[arg(long, env = "GPUINV_DCGM_METRICS", value_name = "SET", value_enum, default_value_t)]
    dcgm_metrics: dcgm::Set,
    /// How their host label is spelt
    #[arg(long, env = "GPUINV_DCGM_HOST_LABEL", value_name = "NAME", value_enum, default_value_t)]
    dcgm_host_label: dcgm::HostLabel,
}

/// Writes a part of the page.
type Part = Box<dyn FnOnce() -> String + Send>;

/// A large fleet's page has tens of megabytes. Each part is written off the threads that serve agents,
/// and only when the reader has taken the last, so a slow reader holds no thread and little memory.
pub(super) async fn serve(State(api): State<Api>) -> Response {
    let (fleet, options) = (api.writer.fleet(), api.metrics.clone());
    let own = own::page(&api.writer.statistics, api.sessions.count(), &fleet);
    match spawn_blocking(move || parts(fleet, &options, api.now_ms())).await {
        Ok(parts) => {
            let page = stream::iter([Ok(own)]).chain(stream::iter(parts).then(spawn_blocking));
            ([(CONTENT_TYPE, exposition::CONTENT_TYPE)], Body::from_stream(page)).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn parts(fleet: Arc<Fleet>, options: &MetricsOptions, now_ms: i64) -> Vec<Part> {
    let mut parts = dcgm::parts(&fleet, options.dcgm_metrics, options.dcgm_host_label, now_ms);
    parts.insert(0, Box::new(move || standing::page(&fleet, now_ms)));
    parts
}
