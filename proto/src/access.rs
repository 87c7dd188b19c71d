//! The connection to whichever of a store's servers answers.

use std::{
    fmt, io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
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

/// How long connecting to one server may take.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// With a single server, a silent connection is kept longer, since there is no other to try.
const ONE_SERVER: Keepalive =
    Keepalive { interval: Duration::from_secs(30), timeout: Duration::from_secs(15) };
const SEVERAL_SERVERS: Keepalive =
    Keepalive { interval: Duration::from_secs(5), timeout: Duration::from_secs(5) };
/// The longest that a server may be silent to a new connection before the next is tried as well.
const MAX_HEAD_START: Duration = Duration::from_secs(1);

/// A connection is pinged after `interval` of silence, and closed if `timeout` brings no answer. A server
/// answers pings while it waits for its database, so a slow commit closes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Keepalive {
    interval: Duration,
    timeout: Duration,
}

/// A channel that reconnects by itself, to the next server.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Where the servers are, and the token for them.
#[derive(Clone, Debug)]
pub struct Access {
    servers: Arc<[ServerUrl]>,
    pub token: Option<Token>,
    /// Each attempt starts at the next server, so that a client leaves one that accepts connections and then fails.
    tries: Arc<AtomicUsize>,
    keepalive: Keepalive,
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
        let keepalive = if servers.len() > 1 { SEVERAL_SERVERS } else { ONE_SERVER };
        Self { servers: servers.into(), token, tries: Arc::default(), keepalive }
    }

    /// Leaves a silent server in time to be heard by another within `limit`. A client that gets an answer
    /// three times within the limit never needs to ping. With no other server to move to, it pings seldom.
    pub fn moving_within(mut self, limit: Duration) -> Self {
        if self.servers.len() > 1 {
            self.keepalive = Keepalive {
                interval: (limit * 2 / 5).min(ONE_SERVER.interval),
                timeout: (limit / 5).min(ONE_SERVER.timeout),
            };
        } else {
            self.keepalive.interval = 2 * ONE_SERVER.interval;
        }
        self
    }

    /// How long the server may be silent before it is pinged.
    pub fn ping_interval(&self) -> Duration {
        self.keepalive.interval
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
        let access = self.clone();
        let dial = tower::service_fn(move |_| access.clone().dial_any());
        let channel = self.endpoint()?.connect_with_connector(dial).await;
        Ok(self.with_bearer(channel.map_err(|error| self.unreachable(&error))?))
    }

    /// The same, but it connects at its first call.
    pub fn connect_lazily(&self) -> Result<Connection, ConnectError> {
        let access = self.clone();
        let dial = tower::service_fn(move |_| access.clone().dial_any());
        Ok(self.with_bearer(self.endpoint()?.connect_with_connector_lazy(dial)))
    }

    fn endpoint(&self) -> Result<Endpoint, ConnectError> {
        let authority = self.servers.first().map(ServerUrl::authority).unwrap_or_default();
        let endpoint = Endpoint::from_shared(format!("http://{authority}"));
        Ok(endpoint
            .map_err(|error| self.unreachable(&error))?
            .http2_keep_alive_interval(self.keepalive.interval)
            .keep_alive_timeout(self.keepalive.timeout))
    }

    fn with_bearer(&self, channel: Channel) -> Connection {
        InterceptedService::new(channel, Bearer(self.token.as_ref().and_then(authorization)))
    }

    fn unreachable(&self, error: &tonic::transport::Error) -> ConnectError {
        ConnectError { servers: self.to_string(), cause: root_cause(error) }
    }

    /// Takes the first server that is ready, or else one that answers. Each is tried once the one before
    /// has failed, or had its head start.
    async fn dial_any(self) -> io::Result<TokioIo<Box<dyn Stream>>> {
        let (first, count) = (self.tries.fetch_add(1, Relaxed), self.servers.len());
        let head_start = (self.keepalive.timeout / 2).min(MAX_HEAD_START);
        let mut untried = (0..count).map(|step| first.wrapping_add(step) % count);
        let (mut dials, mut causes) = (JoinSet::new(), Vec::new());
        let mut remedy = "check that it runs there, or name another with --server";
        let mut unready = None;
        loop {
            if let Some(at) = untried.next() {
                let access = self.clone();
                dials.spawn(async move {
                    (at, timeout(CONNECT_TIMEOUT, access.dial(&access.servers[at])).await)
                });
            }
            let Ok(ended) = timeout(head_start, dials.join_next()).await else { continue };
            match ended.transpose()? {
                Some((at, Ok(Ok((stream, false))))) => drop(unready.get_or_insert((at, stream))),
                Some((at, Ok(Ok((stream, true))))) => {
                    self.tries.store(at + 1, Relaxed);
                    return Ok(TokioIo::new(stream));
                }
                Some((_, Ok(Err(error)))) => {
                    if error.kind() == io::ErrorKind::InvalidData {
                        remedy = "check that the address and the token belong together";
                    }
                    causes.push(error.to_string());
                }
                Some((_, Err(_))) => causes.push("it does not answer".to_owned()),
                None => break,
            }
        }
        if let Some((at, stream)) = unready {
            self.tries.store(at + 1, Relaxed);
            return Ok(TokioIo::new(stream));
        }
        causes.sort();
        causes.dedup();
        Err(io::Error::other(format!("{}; {remedy}", causes.join(", and "))))
    }

    /// Also says whether the server is ready. A single one is not asked.
    async fn dial(&self, server: &ServerUrl) -> io::Result<(Box<dyn Stream>, bool)> {
        let host = server.host.trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, server.port)).await?;
        stream.set_nodelay(true)?;
        // A token never crosses a network in the clear, however the address was typed.
        let plain = match server.scheme {
            Some(Scheme::Https) => false,
            Some(Scheme::Http) if stream.peer_addr()?.ip().to_canonical().is_loopback() => true,
            _ => self.token.is_none(),
        };
        // The kernel accepts connections for a frozen server, so this also shows that it runs.
        let is_ready = self.servers.len() == 1 || !says_unready(stream.peer_addr()?).await;
        if plain {
            return Ok((Box::new(stream), is_ready));
        }
        let authority = self.token.as_ref().and_then(|token| token.authority);
        let config = tls::config(authority).map_err(io::Error::other)?;
        let name = ServerName::try_from(authority.map_or(host, |_| tls::PINNED_NAME).to_owned())
            .map_err(io::Error::other)?;
        let stream =
            TlsConnector::from(config).connect(name, stream).await.map_err(explain_handshake)?;
        Ok((Box::new(stream), is_ready))
    }
}

/// Asks `/readyz` on a connection of its own. A proxy that takes only TLS does not say.
async fn says_unready(address: SocketAddr) -> bool {
    let ask = async {
        let (mut stream, mut status) =
            (TcpStream::connect(address).await?, [0; "HTTP/1.1 503".len()]);
        stream
            .write_all(b"GET /readyz HTTP/1.1\r\nHost: gpuinv\r\nConnection: close\r\n\r\n")
            .await?;
        stream.read_exact(&mut status).await?;
        io::Result::Ok(status.ends_with(b"503"))
    };
    ask.await.unwrap_or(false)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn keepalive(servers: &str, limit_s: u64) -> Keepalive {
        let servers = servers.split(',').map(|server| server.parse().unwrap()).collect();
        Access::new(servers, None).moving_within(Duration::from_secs(limit_s)).keepalive
    }

    #[test]
    fn a_silent_server_is_left_in_time_and_only_if_there_is_another() {
        for limit_s in [3, 30, 45, 3600] {
            let Keepalive { interval, timeout } = keepalive("a,b", limit_s);
            assert!(interval + timeout <= Duration::from_secs(limit_s) * 3 / 5);
            assert!(interval > Duration::from_secs(limit_s / 3) || interval == ONE_SERVER.interval);
            assert!(keepalive("a", limit_s).interval >= ONE_SERVER.interval);
        }
    }
}
