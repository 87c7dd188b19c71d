//! The gRPC services. They translate and check; the rules are in `fleet`.

mod admin;
mod agent;
mod events;
mod fleet;
mod history;
mod metrics;
mod parts;
mod samples;
mod scheduler;
mod sessions;
mod watch;

use std::sync::Arc;

use axum::{Router, routing::get};
use gpuinv_proto::{
    DESCRIPTOR,
    v1::{
        admin_service_server::AdminServiceServer, agent_service_server::AgentServiceServer,
        fleet_service_server::FleetServiceServer, history_service_server::HistoryServiceServer,
        scheduler_service_server::SchedulerServiceServer,
    },
};
pub(crate) use metrics::MetricsOptions;
use tokio_util::sync::CancellationToken;
use tonic::{Status, service::Routes};

use crate::{
    fleet::Refusal,
    policy::Policy,
    store::Store,
    writer::{Unavailable, Writer},
};

#[derive(Clone)]
pub(crate) struct Api {
    store: Store,
    writer: Writer,
    policy: Arc<Policy>,
    metrics: MetricsOptions,
    sessions: sessions::Sessions,
    stopping: CancellationToken,
}

impl Api {
    pub(crate) fn new(
        store: Store,
        writer: Writer,
        policy: Arc<Policy>,
        metrics: MetricsOptions,
        stopping: CancellationToken,
    ) -> Self {
        Self { store, writer, policy, metrics, sessions: sessions::Sessions::default(), stopping }
    }

    pub(crate) fn routes(self) -> anyhow::Result<Routes> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let pages = Router::new().route("/metrics", get(metrics::serve)).with_state(self.clone());
        Ok(Routes::from(pages)
            .add_service(AgentServiceServer::new(self.clone()))
            .add_service(FleetServiceServer::new(self.clone()))
            .add_service(HistoryServiceServer::new(self.clone()))
            .add_service(SchedulerServiceServer::new(self.clone()))
            .add_service(AdminServiceServer::new(self))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?))
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Malformed(reason) => Self::invalid_argument(reason),
            Refusal::NotFound(reason) => Self::not_found(reason),
            Refusal::Conflict(reason) => Self::failed_precondition(reason),
            Refusal::NothingFits(reason) => Self::resource_exhausted(reason),
            Refusal::Forbidden(reason) => Self::permission_denied(reason),
        }
    }
}

impl From<Unavailable> for Status {
    fn from(error: Unavailable) -> Self {
        Self::unavailable(error.to_string())
    }
}

fn unreadable(error: impl Into<anyhow::Error>) -> Status {
    Status::unavailable(format!(
        "the server cannot read its database: {}",
        error.into().root_cause()
    ))
}
