//! Creates the certificate authority and the first admin token at a store's first start, and loads them later.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use gpuinv_model::time::now_ms;
use gpuinv_program::{hostname, write_secret};
use gpuinv_proto::{
    ADMIN_TOKEN_FILE, Sha256, Token,
    v1::{Role, TokenInfo},
};
use rustls::ServerConfig;
use tracing::info;

use super::{Keyring, TlsOptions, issue};
use crate::{
    clock::Clock,
    store::{Authority, Store},
};

/// All that a server with TLS and tokens needs.
#[derive(Clone)]
pub(crate) struct Auth {
    pub keyring: Keyring,
    pub tls: Arc<ServerConfig>,
    /// The authority's fingerprint, which new tokens carry, and its PEM. `None` with an operator's certificate.
    pub authority: Option<(Sha256, Arc<str>)>,
    /// How other machines may reach this server.
    pub public_address: Option<String>,
}

impl Auth {
    /// Only a store's first start needs `data_dir`.
    pub(crate) async fn establish(
        store: &Store,
        clock: &Clock,
        options: &TlsOptions,
        data_dir: anyhow::Result<PathBuf>,
        address: SocketAddr,
    ) -> anyhow::Result<Self> {
        let mut transaction = store.lock().await?;
        let known = transaction.authority().await?;
        let is_new = known.is_none();
        let authority = known.map_or_else(Authority::generate, Ok)?;
        let (fingerprint, tls) =
            (options.fingerprint(&authority)?, options.config(&authority, address)?);
        if is_new {
            let token = Token::generate(fingerprint).map_err(anyhow::Error::msg)?;
            let info = issue(&token.hash(), admin("admin"), clock.now_ms());
            transaction.put_authority(&authority).await?;
            transaction.put_token(&token.hash(), None, &info).await?;
            // Save the file before the commit: a token that is only in the store cannot be recovered.
            let path = save(&data_dir?, &token, &info)?;
            info!("the first start has written the admin token to {}", path.display());
        }
        transaction.finish().await?;
        let host = match options.names.first() {
            Some(name) => name.clone(),
            None if address.ip().is_unspecified() => hostname(),
            None => address.to_string().rsplit_once(':').unwrap_or_default().0.to_owned(),
        };
        Ok(Self {
            keyring: Keyring::load(store.clone(), clock.clone()).await?,
            tls,
            authority: fingerprint.map(|fingerprint| (fingerprint, authority.certificate.into())),
            public_address: (!address.ip().is_loopback())
                .then(|| format!("{host}:{}", address.port())),
        })
    }

    pub(crate) fn new_token(&self) -> Result<Token, String> {
        Token::generate(self.authority.as_ref().map(|(fingerprint, _)| *fingerprint))
    }
}

fn admin(name: &str) -> TokenInfo {
    TokenInfo { name: name.to_owned(), role: Role::Admin.into(), ..TokenInfo::default() }
}

/// Never overwrites a file, which may hold the only admin token of another store.
fn save(folder: &Path, token: &Token, info: &TokenInfo) -> anyhow::Result<PathBuf> {
    let usual = folder.join(ADMIN_TOKEN_FILE);
    if usual.exists() {
        let aside = folder.join(format!("admin-before-{}.token", info.id));
        std::fs::rename(&usual, &aside)
            .with_context(|| format!("cannot move {} aside", usual.display()))?;
    }
    write_secret(&usual, &format!("{}\n", token.reveal())).map_err(|error| {
        anyhow!(
            "cannot write the admin token to {}: {error}; name another folder with --data-dir",
            usual.display()
        )
    })?;
    Ok(usual)
}

/// For an administrator who has the database and has lost every admin token.
pub(crate) async fn recover_admin(store: &Store, options: &TlsOptions) -> anyhow::Result<Token> {
    let mut transaction = store.lock().await?;
    let authority = transaction
        .authority()
        .await?
        .context("this store has no tokens yet; the server's first start makes one")?;
    let token = Token::generate(options.fingerprint(&authority)?).map_err(anyhow::Error::msg)?;
    transaction.put_token(&token.hash(), None, &issue(&token.hash(), admin(""), now_ms())).await?;
    transaction.finish().await?;
    Ok(token)
}
