//! `/metrics`, for Prometheus.

mod dcgm;
mod exposition;
mod info;
mod own;
mod signals;
mod standing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use gpuinv_proto::v1::Finding;

use crate::{
    health,
    net::HttpError,
    service::{Lane, PART_BYTES, Service},
    state::Fleet,
};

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

/// A large fleet's page has tens of megabytes, so it is written one metric at a time.
pub(super) async fn serve(State((service, options)): State<(Service, MetricsOptions)>) -> Response {
    let page = service.answer(Lane::Metrics, |service, sink| async move {
        let fleet = service.writer.fleet();
        sink.push(
            own::page(&service.writer.statistics, service.connected_agents(), &fleet).into_bytes(),
        )?;
        let writer = &service.writer;
        let own = health::server_findings(writer.readiness.failure(), writer.clock.wrong_clock());
        for part in parts(fleet, own, &options, service.now_ms()) {
            part().as_bytes().chunks(PART_BYTES).try_for_each(|bytes| sink.push(bytes.to_vec()))?;
        }
        Ok(())
    });
    match page.await {
        Ok(page) => {
            let body = Body::from_stream(page);
            ([(CONTENT_TYPE, exposition::CONTENT_TYPE)], body).into_response()
        }
        Err(error) => HttpError::from(error).into_response(),
    }
}

fn parts(
    fleet: Arc<Fleet>,
    own_findings: Vec<Finding>,
    options: &MetricsOptions,
    now_ms: i64,
) -> Vec<Part> {
    let mut parts = dcgm::parts(&fleet, options.dcgm_metrics, options.dcgm_host_label, now_ms);
    parts.extend(signals::parts(&fleet, now_ms));
    let (for_info, host_label) = (Arc::clone(&fleet), options.dcgm_host_label);
    parts.push(Box::new(move || info::page(&for_info, host_label, now_ms)));
    parts.insert(0, Box::new(move || standing::page(&fleet, &own_findings, now_ms)));
    parts
}
