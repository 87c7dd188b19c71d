//! Accepts connections on one port, with TLS or without, as each one's first byte says.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::server::Connected};
use tracing::{debug, warn};

use crate::rounds::{Rounds, Turn};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);
const MOST_STREAMS_PER_CONNECTION: u32 = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Peer {
    pub address: SocketAddr,
    pub encrypted: bool,
    pub turn: Arc<Turn>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(crate) struct Accepted(Box<dyn Stream>, Peer);

/// Serves until `stopping` is cancelled and the open calls have ended.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    routes: Routes,
    stopping: CancellationToken,
) -> anyhow::Result<()> {
    let serve = tonic::transport::Server::builder()
        .accept_http1(true)
        .max_concurrent_streams(MOST_STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .add_routes(routes)
        .serve_with_incoming_shutdown(accept(listener, tls), stopping.cancelled());
    Ok(serve.await?)
}

/// Handshakes run side by side, so a silent client holds up no other. The port closes with the stream.
fn accept(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
) -> ReceiverStream<io::Result<Accepted>> {
    let (ready, accepted) = mpsc::channel(1);
    let rounds = Rounds::new();
    tokio::spawn(async move {
        loop {
            let next = tokio::select! {
                next = listener.accept() => next,
                () = ready.closed() => return,
            };
            let Ok((stream, address)) =
                next.inspect_err(|error| warn!("cannot accept a connection: {error}"))
            else {
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            let (ready, tls, turn) = (ready.clone(), tls.clone(), rounds.turn());
            tokio::spawn(async move {
                match timeout(HANDSHAKE_TIMEOUT, greet(stream, address, turn, tls))
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
                {
                    Ok(accepted) => drop(ready.send(Ok(accepted)).await),
                    Err(error) => debug!("no handshake with {address}: {error}"),
                }
            });
        }
    });
    ReceiverStream::new(accepted)
}

async fn greet(
    stream: TcpStream,
    address: SocketAddr,
    turn: Arc<Turn>,
    tls: Option<Arc<ServerConfig>>,
) -> io::Result<Accepted> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    let peer = Peer { address, encrypted: first == [TLS_HANDSHAKE_RECORD], turn };
    match (peer.encrypted, tls) {
        (true, Some(tls)) => {
            Ok(Accepted(Box::new(TlsAcceptor::from(tls).accept(stream).await?), peer))
        }
        (true, None) => Err(io::Error::other("TLS is off")),
        (false, _) => Ok(Accepted(Box::new(stream), peer)),
    }
}

impl Connected for Accepted {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.1.clone()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let waker = self.1.turn.waker(context);
        Pin::new(&mut self.0).poll_read(&mut Context::from_waker(&waker), buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
