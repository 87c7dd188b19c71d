//! One connection's bytes, with TLS or without, as its first byte says.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;

use crate::net::coalescing::ReadDelay;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) struct Socket(Box<dyn Stream>, Arc<ReadDelay>);

/// Also returns whether the connection is encrypted.
pub(super) async fn handshake(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    read_delay: Arc<ReadDelay>,
) -> io::Result<(Socket, bool)> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    let encrypted = first == [TLS_HANDSHAKE_RECORD];
    let stream: Box<dyn Stream> = match (encrypted, tls) {
        (true, Some(tls)) => Box::new(TlsAcceptor::from(tls).accept(stream).await?),
        (true, None) => return Err(io::Error::other("TLS is off")),
        (false, _) => Box::new(stream),
    };
    Ok((Socket(stream, read_delay), encrypted))
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let waker = self.1.waker(context);
        Pin::new(&mut self.0).poll_read(&mut Context::from_waker(&waker), buffer)
    }
}

impl AsyncWrite for Socket {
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
