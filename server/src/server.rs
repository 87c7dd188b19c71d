//! Starting and stopping a server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use gpuinv_model::text::counted;
use gpuinv_terminal::program::raise_open_file_limit;
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tracing::{info, warn};

use crate::{
    ServerOptions,
    api::{Api, MetricsOptions},
    caretaker::Caretaker,
    policy::Policy,
    store::Store,
    webhook::{self, Webhook},
    writer::Writer,
};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a stopping server waits for clients that do not hang up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// A server that has its port and has read its store.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    store: Store,
    writer: Writer,
    policy: Arc<Policy>,
    metrics: MetricsOptions,
    caretaker: Caretaker,
    webhook: Option<Webhook>,
}

impl Server {
    pub async fn start(options: ServerOptions) -> anyhow::Result<Self> {
        options.check_exposure()?;
        let webhook = options
            .webhook
            .as_deref()
            .filter(|url| !url.is_empty())
            .map(webhook::parse_url)
            .transpose()
            .map_err(anyhow::Error::msg)?;
        raise_open_file_limit();
        let listener = TcpListener::bind(options.listen).await.map_err(|error| {
            anyhow::anyhow!(
                "cannot listen on {}: {error}; choose another address with --listen",
                options.listen
            )
        })?;
        let address = listener.local_addr()?;
        let location = options.location()?;
        let store = Store::open(&location).await?;
        let fleet = store.load().await.with_context(|| format!("cannot read {location}"))?;
        if options.insecure {
            warn!("INSECURE: whoever reaches {address} may read and write everything");
        }
        info!(
            "listening on {address}; {location} holds {}",
            counted(fleet.ledger.nodes().count(), "node")
        );
        let (writer, policy) = (Writer::start(store.clone(), fleet), Arc::new(options.policy));
        let caretaker =
            Caretaker::new(store.clone(), writer.clone(), Arc::clone(&policy), options.retention);
        let webhook = match webhook {
            Some(url) => Some(Webhook::new(url, store.clone(), writer.clone()).await?),
            None => None,
        };
        Ok(Self {
            listener,
            address,
            store,
            writer,
            policy,
            metrics: options.metrics,
            caretaker,
            webhook,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` resolves, then finishes what it has begun.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let stopping = CancellationToken::new();
        let (health, health_service) = tonic_health::server::health_reporter();
        let api = Api::new(
            self.store.clone(),
            self.writer.clone(),
            self.policy,
            self.metrics,
            stopping.clone(),
        );
        let serve = tonic::transport::Server::builder()
            .accept_http1(true)
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .add_routes(api.routes()?.add_service(health_service))
            .serve_with_incoming_shutdown(
                TcpIncoming::from(self.listener).with_nodelay(Some(true)),
                stopping.cancelled(),
            );
        if let Some(webhook) = self.webhook {
            tokio::spawn(stopping.clone().run_until_cancelled_owned(webhook.run()));
        }
        let drain = async {
            stop.await;
            stopping.cancel();
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
                   served = serve => served?,
                   () = drain => {}
                   () = self.caretaker.run(health) => {}
        () = self.writer.failed() => anyhow::bail!("the task that writes has failed; what was acknowledged is safe, so start the server again"),
               }
        // What was acknowledged is committed, so a database that does not answer need not be waited for.
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.store.close()).await;
        Ok(())
    }
}
