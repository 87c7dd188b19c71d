//! Which server a command talks to, and with which token, when no flag says.

use std::{
    fs::{File, TryLockError},
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::Context;
use clap::Args;
use gpuinv_proto::{Access, DEFAULT_PORT, ServerUrl, Token};
use gpuinv_server::ADMIN_TOKEN_FILE;
use gpuinv_terminal::{
    TokenOptions,
    program::{data_home, write_secret},
};

const UP_FILE: &str = "up.access";
const LOGIN_FILE: &str = "login";

#[derive(Args)]
pub(crate) struct Whereto {
    /// The server, as HOST or HOST:PORT; use commas for several [default: that of `up` or `login`, or localhost]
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

impl Whereto {
    /// The ways in, to be tried in order. A saved token goes only to the server that it was saved for.
    pub(crate) fn accesses(&self) -> anyhow::Result<Vec<Access>> {
        let is_meant = |(servers, _): &Saved| {
            self.servers.iter().all(|named| servers.iter().any(|saved| saved.is_same_as(named)))
        };
        let saved = [announced(), read_saved(LOGIN_FILE).map(|(_, saved)| saved)]
            .into_iter()
            .flatten()
            .find(is_meant);
        let servers = match (&self.servers[..], &saved) {
            ([], Some((servers, _))) => servers.clone(),
            ([], None) => vec![SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).into()],
            (named, _) => named.to_vec(),
        };
        let own_admin = || {
            // Only the authority's fingerprint keeps it from whoever else may listen on this machine.
            let token = Token::read(&data_home()?.join(ADMIN_TOKEN_FILE)).ok()?;
            Some(token).filter(|token| {
                token.authority.is_some() && servers.iter().all(ServerUrl::is_local)
            })
        };
        let tokens = match (self.token.read()?, saved) {
            (Some(token), _) => vec![Some(token)],
            (None, Some((_, token))) => vec![token],
            // The server on this machine may be another one, or run with --insecure.
            (None, None) => own_admin().map(Some).into_iter().chain([None]).collect(),
        };
        Ok(tokens.into_iter().map(|token| Access::new(servers.clone(), token)).collect())
    }
}

type Saved = (Vec<ServerUrl>, Option<Token>);

fn save(name: &str, access: &Access) -> anyhow::Result<PathBuf> {
    let path = data_home().context("this user has no home folder; set XDG_DATA_HOME")?.join(name);
    let text =
        format!("{access}\n{}\n", access.token.as_ref().map(Token::reveal).unwrap_or_default());
    write_secret(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn read_saved(name: &str) -> Option<(File, Saved)> {
    let (file, mut text) = (File::open(data_home()?.join(name)).ok()?, String::new());
    (&file).take(64 << 10).read_to_string(&mut text).ok()?;
    let (servers, token) = text.split_once('\n')?;
    Some((
        file,
        (
            servers.split(',').map(|server| server.parse().ok()).collect::<Option<_>>()?,
            token.parse().ok(),
        ),
    ))
}

pub(crate) fn save_login(access: &Access) -> anyhow::Result<PathBuf> {
    save(LOGIN_FILE, access)
}

/// Tells this user's other commands of a running `gpuinv up`, for as long as the file stays open. `None`
/// if it cannot be written, or another `up` has done so.
pub(crate) fn announce(access: &Access) -> Option<File> {
    let file = announced().is_none().then(|| File::open(save(UP_FILE, access).ok()?).ok())??;
    file.lock().ok().map(|()| file)
}

fn announced() -> Option<Saved> {
    let (file, saved) = read_saved(UP_FILE)?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(saved)
}
