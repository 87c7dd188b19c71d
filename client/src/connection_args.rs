//! Which server a command talks to, and with which token.

use std::net::{Ipv4Addr, SocketAddr};

use clap::Args;
use gpuinv_program::{TokenOptions, data_home};
use gpuinv_proto::{ADMIN_TOKEN_FILE, Access, DEFAULT_PORT, ServerUrl, Token};

use crate::saved;

#[derive(Args)]
pub struct ConnectionArgs {
    /// The server, as HOST or HOST:PORT; use commas for several of one store [default: that of a running `up`, else of `login`, else localhost]
    #[arg(
        long = "server",
        global = true,
        env = "GPUINV_SERVER",
        value_name = "URL",
        value_delimiter = ',',
        display_order = 100
    )]
    pub servers: Vec<ServerUrl>,
    #[command(flatten)]
    pub token: TokenOptions,
}

impl ConnectionArgs {
    /// The servers and tokens to try, in order. A saved token goes only to the server that it was saved for.
    pub fn accesses(&self) -> anyhow::Result<Vec<Access>> {
        let saved = saved::accesses().find(|saved| self.means(saved));
        let servers = match (&self.servers[..], &saved) {
            ([], Some(saved)) => saved.servers().to_vec(),
            ([], None) => vec![SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).into()],
            (named, _) => named.to_vec(),
        };
        let tokens = match (self.token.read()?, saved) {
            (Some(token), _) => vec![Some(token)],
            (None, Some(saved)) => vec![saved.token],
            // The server on this machine may be another one, or run with --insecure.
            (None, None) => own_admin_token(&servers).map(Some).into_iter().chain([None]).collect(),
        };
        Ok(tokens.into_iter().map(|token| Access::new(servers.clone(), token)).collect())
    }

    /// Whether every server in `--server` is one of `saved`'s.
    fn means(&self, saved: &Access) -> bool {
        self.servers.iter().all(|named| saved.servers().iter().any(|its| its.is_same_as(named)))
    }
}

/// The token that a server of this user's has left on this machine.
fn own_admin_token(servers: &[ServerUrl]) -> Option<Token> {
    let token = Token::read(&data_home()?.join(ADMIN_TOKEN_FILE)).ok()?;
    // Use the token only if it pins the authority. Otherwise any local listener could receive it.
    (token.authority.is_some() && servers.iter().all(ServerUrl::is_local)).then_some(token)
}
