//! Accepts connections on one port, and serves HTTP/1 and HTTP/2 on them.

mod connections;
mod socket;

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, http::Request};
pub(crate) use connections::Kind;
use connections::{Admitted, Connection, Connections};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tower::ServiceExt;
use tracing::{debug, warn};

use super::coalescing::{Coalescer, ReadDelay};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_STREAMS_PER_CONNECTION: u32 = 256;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// For each HTTP/2 stream, so that a slow reader holds little.
const MAX_SEND_BUFFER_BYTES: usize = 32 << 10;
/// A connection that has shown no token by then takes no more requests.
const ANONYMOUS_LIFE: Duration = Duration::from_secs(20);
/// Such a connection then has this long to finish the requests that it has begun.
const ANONYMOUS_DRAIN: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Peer {
    pub address: SocketAddr,
    pub encrypted: bool,
    pub read_delay: Arc<ReadDelay>,
    pub(crate) connection: Arc<Connection>,
}

/// The settings and state that all connections share.
struct Http {
    builder: Builder<TokioExecutor>,
    router: Router,
    tls: Option<Arc<ServerConfig>>,
    coalescer: Coalescer,
    stopping: CancellationToken,
}

/// Serves until `stopping` is cancelled and the open calls have ended.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    routes: Routes,
    stopping: CancellationToken,
) -> anyhow::Result<()> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).max_buf_size(MAX_HEADER_BYTES as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buf_size(MAX_SEND_BUFFER_BYTES)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT);
    let router = routes.prepare().into_axum_router();
    let http =
        Http { builder, router, tls, coalescer: Coalescer::new(), stopping: stopping.clone() };
    let connections = Connections::new(getrlimit(Resource::Nofile).current);
    stopping.run_until_cancelled(accept(listener, &connections, Arc::new(http))).await;
    connections.wait_until_closed().await;
    Ok(())
}

async fn accept(listener: TcpListener, connections: &Arc<Connections>, http: Arc<Http>) {
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                let admitted = connections.admit().await;
                tokio::spawn(Arc::clone(&http).serve_within_limits(stream, address, admitted));
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

impl Http {
    async fn serve_within_limits(
        self: Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        admitted: Admitted,
    ) {
        let (connection, deadline) = (&admitted.0, Instant::now() + ANONYMOUS_LIFE);
        tokio::select! {
            served = self.serve(stream, address, connection, deadline) => {
                if let Err(error) = served {
                    debug!("the connection from {address} has failed: {error}");
                }
            }
            () = anonymous_at(connection, deadline + ANONYMOUS_DRAIN) => {}
            () = connection.evicted.cancelled() => debug!("closed {address} to make room"),
        }
    }

    async fn serve(
        &self,
        stream: TcpStream,
        address: SocketAddr,
        connection: &Arc<Connection>,
        deadline: Instant,
    ) -> Result<(), axum::BoxError> {
        let read_delay = self.coalescer.register();
        // The handshake's state is large, and boxed so that it is freed afterwards.
        let handshake =
            Box::pin(socket::handshake(stream, self.tls.clone(), Arc::clone(&read_delay)));
        let Some(greeted) = self.stopping.run_until_cancelled(handshake).await else {
            return Ok(());
        };
        let (socket, encrypted) = greeted?;
        let peer = Peer { address, encrypted, read_delay, connection: Arc::clone(connection) };
        let service = self.router.clone().map_request(move |mut request: Request<_>| {
            request.extensions_mut().insert(peer.clone());
            request
        });
        let service = TowerToHyperService::new(service);
        let mut serving = pin!(self.builder.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            served = &mut serving => return served,
            () = anonymous_at(connection, deadline) => {}
            () = self.stopping.cancelled() => {}
        }
        serving.as_mut().graceful_shutdown();
        serving.await
    }
}

/// Resolves at this time, or never if the connection has shown a token by then.
async fn anonymous_at(connection: &Connection, time: Instant) {
    sleep_until(time).await;
    if !connection.is_anonymous() {
        std::future::pending().await
    }
}
