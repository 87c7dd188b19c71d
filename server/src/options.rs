//! The flags that set a server up.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use clap::{Args, builder::BoolishValueParser};
use gpuinv_program::data_home;
use gpuinv_proto::DEFAULT_PORT;

use crate::{
    api::MetricsOptions,
    auth::TlsOptions,
    policy::Policy,
    store::{Location, Retention},
};

/// How a server runs.
#[derive(Args, Clone)]
pub struct ServerOptions {
    /// Where to listen: HOST:PORT, HOST, :PORT for every address, or PORT for loopback [default: 0.0.0.0:7470; for `up` and --insecure, 127.0.0.1:7470]
    #[arg(long, global = true, env = "GPUINV_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Where the SQLite store and the first admin token are kept [default: ~/.local/share/gpuinv]
    #[arg(long, global = true, env = "GPUINV_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep the store in PostgreSQL: postgres://USER@HOST/DATABASE, with the password in PGPASSWORD or PGPASSFILE
    #[arg(
        long,
        global = true,
        env = "GPUINV_DATABASE",
        value_name = "URL",
        hide_env_values = true
    )]
    database: Option<String>,
    #[command(flatten)]
    pub(crate) tls: TlsOptions,
    /// Run without TLS and tokens
    #[arg(long, env = "GPUINV_INSECURE", value_parser = BoolishValueParser::new())]
    pub(crate) insecure: bool,
    /// With --insecure, listen beyond loopback: whoever reaches the port may read and write everything
    #[arg(long, env = "GPUINV_TRUST_NETWORK", value_parser = BoolishValueParser::new())]
    trust_network: bool,
    /// Post findings to this URL as they open and close, as JSON that chat tools accept
    #[arg(long, env = "GPUINV_WEBHOOK", value_name = "URL", hide_env_values = true)]
    pub(crate) webhook: Option<String>,
    #[command(flatten)]
    pub(crate) retention: Retention,
    #[command(flatten)]
    pub(crate) policy: Policy,
    #[command(flatten)]
    pub(crate) metrics: MetricsOptions,
}

impl ServerOptions {
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        let folder = self.data_dir.clone().or_else(data_home);
        folder.context("this user has no home folder; give --data-dir")
    }

    /// Keeps the store in SQLite in `folder`, and posts nothing, whatever the flags say.
    pub fn force_data_dir(&mut self, folder: PathBuf) {
        (self.data_dir, self.database, self.webhook) = (Some(folder), None, None);
    }

    /// Listens there, unless a flag has named another address.
    pub(crate) fn default_host(&mut self, host: IpAddr) {
        self.listen.get_or_insert((host, DEFAULT_PORT).into());
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into())
    }

    pub(crate) fn location(&self) -> anyhow::Result<Location> {
        match self.database.as_deref().filter(|url| !url.is_empty()) {
            Some(url) => Ok(Location::Postgres(url.to_owned())),
            None => self.data_dir().map(Location::Sqlite),
        }
    }

    pub(crate) fn check_exposure(&self) -> anyhow::Result<()> {
        ensure!(
            !self.insecure || self.address().ip().is_loopback() || self.trust_network,
            "with --insecure, anyone who reaches {} could read and write everything; leave --insecure out, \
             or on a network that you trust add --trust-network",
            self.address()
        );
        Ok(())
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port_alone = || Some((Ipv4Addr::LOCALHOST, text.parse::<u16>().ok()?).into());
    let every_address =
        || Some((Ipv4Addr::UNSPECIFIED, text.strip_prefix(':')?.parse().ok()?).into());
    let address_alone =
        || Some((text.trim_matches(['[', ']']).parse::<IpAddr>().ok()?, DEFAULT_PORT).into());
    // The resolver would take a port that is too large for a numeric address.
    let named = || match text.contains(':') {
        true => text.to_socket_addrs().ok()?.next(),
        false if text.contains(char::is_alphabetic) => {
            (text, DEFAULT_PORT).to_socket_addrs().ok()?.next()
        }
        false => None,
    };
    let address = port_alone().or_else(every_address).or_else(address_alone).or_else(named);
    address.ok_or_else(|| {
        format!("write an address of this machine, such as 127.0.0.1:{DEFAULT_PORT}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_taken_as_people_type_them() {
        for (typed, address) in [
            ("9000", "127.0.0.1:9000"),
            (":9000", "0.0.0.0:9000"),
            ("0.0.0.0", "0.0.0.0:7470"),
            ("[::1]", "[::1]:7470"),
            ("[::]:9", "[::]:9"),
        ] {
            assert_eq!(parse_address(typed).unwrap().to_string(), address);
        }
        assert!(parse_address("99999").is_err());
        assert!(parse_address("127.0.0.1:99999").is_err());
    }
}
