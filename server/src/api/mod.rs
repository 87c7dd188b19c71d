//! The gRPC services. They translate and check; the rules are in `fleet`.

mod admin;
mod agent;
mod dashboard;
mod events;
mod findings;
mod fleet;
mod history;
mod joining;
mod metrics;
mod parts;
mod periods;
mod probes;
mod samples;
mod scheduler;
mod sessions;
mod standing;
mod tokens;
mod watch;

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state, routing::get};
use gpuinv_proto::{
    DESCRIPTOR,
    v1::{
        admin_service_server::AdminServiceServer, agent_service_server::AgentServiceServer,
        fleet_service_server::FleetServiceServer, history_service_server::HistoryServiceServer,
        scheduler_service_server::SchedulerServiceServer, trust_service_server::TrustServiceServer,
    },
};
pub(crate) use metrics::MetricsOptions;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, service::Routes};
use tonic_health::server::HealthReporter;
use tonic_web::GrpcWebLayer;
use tower::Layer;

use crate::{
    auth::{Auth, Middleware},
    error::RequestError,
    policy::Policy,
    store::{
        Store,
        writer::{Unavailable, Writer},
    },
};

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(crate) struct Api {
    pub store: Store,
    pub writer: Writer,
    /// `None` with `--insecure`.
    pub trust: Option<Auth>,
    pub stopping: CancellationToken,
    policy: Arc<Policy>,
    metrics: MetricsOptions,
    sessions: sessions::Sessions,
    /// Joins queue here, and not for the database, where thousands of them would starve the ticks.
    joining: Arc<Mutex<()>>,
    backlogs: Arc<Semaphore>,
    reads: parts::Reads,
    waiters: scheduler::Waiters,
}

impl Api {
    pub(crate) fn new(
        store: Store,
        writer: Writer,
        policy: Arc<Policy>,
        metrics: MetricsOptions,
        trust: Option<Auth>,
    ) -> Self {
        let (sessions, stopping, joining, reads, waiters) = Default::default();
        let backlogs = Arc::new(Semaphore::new(agent::BACKLOGS_AT_ONCE));
        Self {
            store,
            writer,
            trust,
            stopping,
            policy,
            metrics,
            sessions,
            joining,
            backlogs,
            reads,
            waiters,
        }
    }

    /// The server's time, which is not always this machine's.
    fn now_ms(&self) -> i64 {
        self.writer.clock.now_ms()
    }

    /// Every route, behind the gate, and what sets the answer of gRPC's health check.
    pub(crate) fn routes(&self) -> anyhow::Result<(HealthReporter, Routes)> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (readiness, health) = tonic_health::server::health_reporter();
        let pages = Router::new()
            .route("/", get(dashboard::page))
            .route("/dashboard/{*file}", get(dashboard::file))
            .route("/healthz", get(probes::alive))
            .route("/readyz", get(probes::ready))
            .route("/metrics", get(metrics::serve));
        // The dashboard reads these services as any client does, in the framing that browsers can.
        let for_browsers = GrpcWebLayer::new();
        let routes = Routes::from(pages.with_state(self.clone()))
            .add_service(AgentServiceServer::new(self.clone()))
            .add_service(for_browsers.layer(FleetServiceServer::new(self.clone())))
            .add_service(for_browsers.layer(HistoryServiceServer::new(self.clone())))
            .add_service(SchedulerServiceServer::new(self.clone()))
            .add_service(AdminServiceServer::new(self.clone()))
            .add_service(TrustServiceServer::new(self.clone()))
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let keyring = self.trust.as_ref().map(|trust| trust.keyring.clone());
        let gate = Middleware::new(keyring, self.store.clone(), self.writer.clone());
        Ok((
            readiness,
            routes.into_axum_router().layer(from_fn_with_state(gate, Middleware::pass)).into(),
        ))
    }
}

impl From<RequestError> for Status {
    fn from(refusal: RequestError) -> Self {
        match refusal {
            RequestError::Invalid(reason) => Self::invalid_argument(reason),
            RequestError::NotFound(reason) => Self::not_found(reason),
            RequestError::Conflict(reason) => Self::failed_precondition(reason),
            RequestError::NothingFits(reason) => Self::resource_exhausted(reason),
            RequestError::Forbidden(reason) => Self::permission_denied(reason),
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

fn unwritable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("the server cannot write to its database: {}", error.root_cause()))
}
