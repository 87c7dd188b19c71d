//! A server's address as people type it.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use tonic::transport::Uri;

/// The port that a server listens on unless told otherwise.
pub const DEFAULT_PORT: u16 = 7470;

/// Where a server is: `HOST` or `HOST:PORT`, perhaps after `http://` or `https://`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl {
    pub(crate) scheme: Option<Scheme>,
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
}

impl ServerUrl {
    pub(crate) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Whether it names this machine's loopback.
    pub fn is_local(&self) -> bool {
        self.host == "localhost"
            || self.host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Whether it was typed with `http://`.
    pub fn is_plain(&self) -> bool {
        self.scheme == Some(Scheme::Http)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.port == other.port && (self.host == other.host || self.is_local() && other.is_local())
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
        Self { scheme: None, host, port: address.port() }
    }
}

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("write it as HOST or HOST:PORT, as in head:{DEFAULT_PORT}");
        let text = text.trim();
        if text.parse::<crate::Token>().is_ok() {
            return Err("that is a token; set GPUINV_TOKEN to it instead".to_owned());
        }
        let (scheme, authority) = match text.split_once("://") {
            None => (None, text),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => {
                (Some(Scheme::Http), rest)
            }
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => {
                (Some(Scheme::Https), rest)
            }
            Some((scheme, _)) => return Err(format!("{scheme}:// is not supported; leave it out")),
        };
        let authority = authority.trim_end_matches('/');
        let uri: Uri = format!("http://{authority}").parse().map_err(|_| malformed())?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed)?;
        let port = match authority.strip_prefix(host).ok_or_else(malformed)? {
            "" => DEFAULT_PORT,
            rest => rest.strip_prefix(':').and_then(|p| p.parse().ok()).ok_or_else(malformed)?,
        };
        Ok(Self { scheme, host: host.to_owned(), port })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            None => "",
            Some(Scheme::Http) => "http://",
            Some(Scheme::Https) => "https://",
        };
        write!(f, "{scheme}{}", self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_what_people_type() {
        for (typed, url) in [
            ("head", "head:7470"),
            ("https://head:80", "https://head:80"),
            (" HTTP://10.0.0.1:9/ ", "http://10.0.0.1:9"),
            ("[::1]:9", "[::1]:9"),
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
