//! Starting and stopping a server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use gpuinv_model::text::counted;
use gpuinv_program::raise_open_file_limit;
use gpuinv_proto::{
    Access, ServerUrl, Token,
    v1::{Role, TokenInfo},
};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    ServerOptions,
    api::{self, MetricsOptions},
    auth::Auth,
    clock::Clock,
    net::listener,
    service::Service,
    store::{Retention, Store, writer::Writer},
    tasks::{
        self, retention,
        webhook::{self, Webhook},
    },
};

/// The listen backlog. A whole fleet may connect at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;
/// How long a stopping server waits for clients that do not hang up.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// A server that has its port and has read its store.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    service: Service,
    metrics: MetricsOptions,
    retention: Retention,
    webhook: Option<Webhook>,
}

impl Server {
    pub async fn start(options: ServerOptions) -> anyhow::Result<Self> {
        options.check_exposure()?;
        let webhook = options.webhook.as_deref().filter(|url| !url.is_empty());
        let webhook = webhook.map(webhook::parse_url).transpose().map_err(anyhow::Error::msg)?;
        raise_open_file_limit();
        let wanted = options.address();
        let listener = listen(wanted).map_err(|error| {
            anyhow!("cannot listen on {wanted}: {error}; choose another address with --listen")
        })?;
        let address = listener.local_addr()?;
        let location = options.location()?;
        let store = Store::open(&location).await?;
        let fleet = store.load().await.with_context(|| format!("cannot read {location}"))?;
        let clock = Clock::default();
        let auth = match options.insecure {
            true => None,
            false => Some(
                Auth::establish(&store, &clock, &options.tls, options.data_dir(), address).await?,
            ),
        };
        let nodes = counted(fleet.ledger.nodes().len(), "node");
        let (writer, policy) =
            (Writer::start(store.clone(), fleet, clock), Arc::new(options.policy));
        let webhook = match webhook {
            Some(url) => Some(Webhook::new(url, store.clone(), writer.clone()).await?),
            None => None,
        };
        if auth.is_none() {
            warn!(
                "INSECURE: no TLS and no tokens; whoever reaches {address} may read and write everything"
            );
        }
        info!("listening on {address}; {location} holds {nodes}");
        Ok(Self {
            listener,
            address,
            service: Service::new(store, writer, policy, auth),
            metrics: options.metrics,
            retention: options.retention,
            webhook,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// An administrator's address and token, for use on this machine.
    pub fn local_access(&self) -> anyhow::Result<Access> {
        let token = self.local_token(Role::Admin)?;
        let url = format!(
            "{}{}",
            if token.is_some() { "" } else { "http://" },
            ServerUrl::from(self.address)
        );
        Ok(Access::new(vec![url.parse().map_err(anyhow::Error::msg)?], token))
    }

    /// A token that is not stored and ends with the process. `None` with `--insecure`.
    pub fn local_token(&self, role: Role) -> anyhow::Result<Option<Token>> {
        let Some(auth) = &self.service.auth else { return Ok(None) };
        let token = auth.new_token().map_err(anyhow::Error::msg)?;
        let info = TokenInfo { name: "up".to_owned(), role: role.into(), ..TokenInfo::default() };
        auth.keyring.admit_locally(&token, info);
        Ok(Some(token))
    }

    /// A sweep of the health rules, which begins when it is awaited.
    pub fn health_sweep(&self) -> impl Future<Output = ()> + use<> {
        tasks::health::sweep(self.service.writer.clone(), Arc::clone(&self.service.policy))
    }

    /// Serves until `stop` resolves, then finishes what it has begun.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { listener, service, metrics, retention, webhook, .. } = self;
        let stopping = service.stopping.clone();
        if let Some(webhook) = webhook {
            spawn_until(&stopping, webhook.run());
        }
        if let Some(auth) = &service.auth {
            spawn_until(&stopping, auth.keyring.clone().follow_store());
        }
        let (health, routes) = api::routes(&service, metrics)?;
        spawn_until(&stopping, service.writer.clock.clone().run());
        spawn_until(&stopping, api::report_readiness(service.writer.readiness.clone(), health));
        spawn_until(
            &stopping,
            retention::run(service.store.clone(), service.writer.clone(), retention),
        );
        let tls = service.auth.as_ref().map(|auth| Arc::clone(&auth.tls));
        let serve = listener::serve(listener, tls, routes, stopping.clone());
        let run_then_drain = async {
            // A stopping server hears no agent and no holder, so it must not mark nodes stale or expire leases.
            tokio::select! {
                () = stop => {}
                () = tasks::run_rules(&service.writer, &service.policy, service.store.is_shared()) => {}
            }
            stopping.cancel();
            sleep(DRAIN_TIMEOUT).await;
        };
        let died = "the task that writes has failed; what was acknowledged is safe, so start the server again";
        tokio::select! {
            served = serve => served?,
            () = run_then_drain => {}
            () = service.writer.failed() => anyhow::bail!(died),
        }
        // What was acknowledged is committed, so a database that does not answer need not be waited for.
        let _ = timeout(DRAIN_TIMEOUT, service.store.close()).await;
        Ok(())
    }
}

fn spawn_until(stopping: &CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(stopping.clone().run_until_cancelled_owned(task));
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
