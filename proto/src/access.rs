//! The connection to whichever of a store's servers answers.

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use crate::{ServerUrl, Token, cause::root_cause, tls, url::Scheme};

/// For each address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);

/// It connects again by itself, to the next server.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Where the servers are, and what to show them.
#[derive(Clone, Debug)]
pub struct Access {
    servers: Arc<[ServerUrl]>,
    pub token: Option<Token>,
    /// Each try begins one further, so a server that connects and then fails is not stuck to.
    tries: Arc<AtomicUsize>,
}

/// No connection could be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach the server at {servers}: {cause}")]
pub struct ConnectError {
    servers: String,
    cause: String,
}

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Access {
    pub fn new(servers: Vec<ServerUrl>, token: Option<Token>) -> Self {
        Self { servers: servers.into(), token, tries: Arc::default() }
    }

    /// Begins with another server than the first, so that many agents spread over all.
    pub fn spread(self, seed: usize) -> Self {
        Self { tries: Arc::new((seed % self.servers.len().max(1)).into()), ..self }
    }

    pub fn servers(&self) -> &[ServerUrl] {
        &self.servers
    }

    /// The one that the latest connection went to.
    pub fn last_reached(&self) -> String {
        let at = self.tries.load(Relaxed).wrapping_sub(1) % self.servers.len().max(1);
        self.servers.get(at).map(ServerUrl::to_string).unwrap_or_default()
    }

    pub fn with_token(&self, token: Option<Token>) -> Self {
        Self { token, ..self.clone() }
    }

    /// Opens a connection that notices when the server goes silent.
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        let unreachable = |error: tonic::transport::Error| ConnectError {
            servers: self.to_string(),
            cause: root_cause(&error),
        };
        let access = self.clone();
        let dial = tower::service_fn(move |_| access.clone().dial_any());
        let authority = self.servers.first().map(ServerUrl::authority).unwrap_or_default();
        let channel = Endpoint::from_shared(format!("http://{authority}"))
            .map_err(unreachable)?
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .connect_with_connector(dial)
            .await
            .map_err(unreachable)?;
        Ok(InterceptedService::new(channel, Bearer(self.token.as_ref().and_then(authorization))))
    }

    async fn dial_any(self) -> io::Result<TokioIo<Box<dyn Stream>>> {
        let (first, count) = (self.tries.fetch_add(1, Relaxed), self.servers.len());
        let mut causes = Vec::new();
        let mut remedy = "check that it runs there, or name another with --server";
        for at in (0..count).map(|step| first.wrapping_add(step) % count) {
            match timeout(CONNECT_TIMEOUT, self.dial(&self.servers[at])).await {
                Ok(Ok(stream)) => {
                    self.tries.store(at + 1, Relaxed);
                    return Ok(TokioIo::new(stream));
                }
                Ok(Err(error)) => {
                    if error.kind() == io::ErrorKind::InvalidData {
                        remedy = "check that the address and the token belong together";
                    }
                    causes.push(error.to_string());
                }
                Err(_) => causes.push("it does not answer".to_owned()),
            }
        }
        causes.sort();
        causes.dedup();
        Err(io::Error::other(format!("{}; {remedy}", causes.join(", and "))))
    }

    async fn dial(&self, server: &ServerUrl) -> io::Result<Box<dyn Stream>> {
        let host = server.host.trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, server.port)).await?;
        stream.set_nodelay(true)?;
        // A token never crosses a network in the clear, however the address was typed.
        let plain = match server.scheme {
            Some(Scheme::Https) => false,
            Some(Scheme::Http) if stream.peer_addr()?.ip().to_canonical().is_loopback() => true,
            _ => self.token.is_none(),
        };
        if plain {
            return Ok(Box::new(stream));
        }
        let authority = self.token.as_ref().and_then(|token| token.authority);
        let config = tls::config(authority).map_err(io::Error::other)?;
        let name = ServerName::try_from(authority.map_or(host, |_| tls::PINNED_NAME).to_owned())
            .map_err(io::Error::other)?;
        let stream =
            TlsConnector::from(config).connect(name, stream).await.map_err(explain_handshake)?;
        Ok(Box::new(stream))
    }
}

fn authorization(token: &Token) -> Option<AsciiMetadataValue> {
    let mut value: AsciiMetadataValue = format!("Bearer {}", token.reveal()).parse().ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn explain_handshake(error: io::Error) -> io::Error {
    let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::General(reason)) => reason.clone(),
        Some(rustls::Error::InvalidCertificate(cause)) => {
            format!("its certificate is not trusted ({cause})")
        }
        _ => format!("it speaks no TLS ({error}); a server with --insecure takes no token"),
    };
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.servers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").fmt(f)
    }
}
