//! The gRPC services. They translate and check; the rules are in `fleet`.

mod agent;
mod fleet;
mod parts;
mod samples;
mod sessions;

use gpuinv_proto::{
    DESCRIPTOR,
    v1::{agent_service_server::AgentServiceServer, fleet_service_server::FleetServiceServer},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, service::Routes};

use crate::{
    fleet::select::Refusal,
    store::Store,
    writer::{Unavailable, Writer},
};

#[derive(Clone)]
pub(crate) struct Api {
    store: Store,
    writer: Writer,
    sessions: sessions::Sessions,
    stopping: CancellationToken,
}

impl Api {
    pub(crate) fn new(store: Store, writer: Writer, stopping: CancellationToken) -> Self {
        Self { store, writer, sessions: sessions::Sessions::default(), stopping }
    }

    pub(crate) fn routes(self) -> anyhow::Result<Routes> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        Ok(Routes::new(AgentServiceServer::new(self.clone()))
            .add_service(FleetServiceServer::new(self))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?))
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Malformed(reason) => Self::invalid_argument(reason),
            Refusal::NotFound(reason) => Self::not_found(reason),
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
