//! A server's address as people type it, and the connection to it.

use std::{error::Error, fmt, net::SocketAddr, str::FromStr, time::Duration};

use tonic::transport::{Channel, Endpoint, Uri};

/// The port that a server listens on unless told otherwise.
pub const DEFAULT_PORT: u16 = 7470;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);

/// Where a server is: `HOST`, `HOST:PORT` or `http://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl {
    host: String,
    port: u16,
}

/// No connection could be made.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot reach the server at {url}: {cause}; check that it runs there, \
     or name another with --server"
)]
pub struct ConnectError {
    url: ServerUrl,
    cause: String,
}

impl ServerUrl {
    /// Opens a connection that notices when the server goes silent.
    pub async fn connect(&self) -> Result<Channel, ConnectError> {
        let unreachable = |error: tonic::transport::Error| ConnectError {
            url: self.clone(),
            cause: root_cause(&error),
        };
        Endpoint::from_shared(self.to_string())
            .map_err(unreachable)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .connect()
            .await
            .map_err(unreachable)
    }
}

/// The innermost error's message. The outer ones of a transport error say only "transport error".
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// Why a call failed: the server's words, or else the connection's.
pub fn status_cause(status: &tonic::Status) -> String {
    match status.source() {
        Some(cause) => root_cause(cause),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}

/// The address at which this machine reaches a server that listens on `address`.
impl From<SocketAddr> for ServerUrl {
    fn from(address: SocketAddr) -> Self {
        let host = match address {
            SocketAddr::V4(v4) if v4.ip().is_unspecified() => "127.0.0.1".to_owned(),
            SocketAddr::V6(v6) if v6.ip().is_unspecified() => "[::1]".to_owned(),
            SocketAddr::V4(v4) => v4.ip().to_string(),
            SocketAddr::V6(v6) => format!("[{}]", v6.ip()),
        };
        Self { host, port: address.port() }
    }
}

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("write it as HOST, HOST:PORT or http://HOST:{DEFAULT_PORT}");
        let text = text.trim();
        let authority = match text.split_once("://") {
            None => text,
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some((scheme, _)) => return Err(format!("{scheme}:// is not supported; use http://")),
        };
        let authority = authority.trim_end_matches('/');
        let uri: Uri = format!("http://{authority}").parse().map_err(|_| malformed())?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed)?;
        let port = match authority.strip_prefix(host).ok_or_else(malformed)? {
            "" => DEFAULT_PORT,
            rest => rest.strip_prefix(':').and_then(|p| p.parse().ok()).ok_or_else(malformed)?,
        };
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_what_people_type() {
        for (typed, url) in [
            ("head", "http://head:7470"),
            ("head:80", "http://head:80"),
            (" HTTP://10.0.0.1:9/ ", "http://10.0.0.1:9"),
            ("[::1]:9", "http://[::1]:9"),
        ] {
            assert_eq!(typed.parse::<ServerUrl>().unwrap().to_string(), url);
        }
    }

    #[test]
    fn refuses_what_it_would_misread() {
        for typed in
            ["", "head:99999", "head:x", "a b", "ftp://head", "head/path", "me@head", ":80"]
        {
            assert!(typed.parse::<ServerUrl>().is_err(), "{typed}");
        }
    }
}
