//! The gRPC service for agents, whose calls also need their connection.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use gpuinv_proto::v1::{agent_service_server::AgentService, *};
use tonic::{Request, Response, Status, Streaming};

use super::{Grpc, Reply, caller};
use crate::{net::listener::Peer, service::AgentConnection};

#[tonic::async_trait]
impl AgentService for Grpc {
    type ReportStream = BoxStream<'static, Result<ReportResponse, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinResponse> {
        let (caller, peer) = (caller(&request), peer_address(&request));
        Ok(Response::new(self.0.join(&caller, &peer, request.into_inner()).await?))
    }

    async fn get_standing(
        &self,
        request: Request<GetStandingRequest>,
    ) -> Reply<GetStandingResponse> {
        Ok(Response::new(self.0.get_standing(&caller(&request), request.into_inner())?))
    }

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Reply<Self::ReportStream> {
        let (caller, peer) = (caller(&request), peer_address(&request));
        let read_delay = request.extensions().get().map(|peer: &Peer| Arc::clone(&peer.read_delay));
        let set_can_wait = Box::new(move |can_wait| {
            if let Some(read_delay) = &read_delay {
                read_delay.set_can_wait(can_wait);
            }
        });
        let connection =
            AgentConnection { peer, requests: request.into_inner().boxed(), set_can_wait };
        self.0.report(&caller, connection).await.map(Response::new)
    }
}

fn peer_address<T>(request: &Request<T>) -> String {
    let peer = request.extensions().get::<Peer>();
    peer.map(|peer| peer.address.ip().to_canonical().to_string()).unwrap_or_default()
}
