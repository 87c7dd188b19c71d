//! The node's own secret, and how it is registered with the server by joining.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use gpuinv_program::write_secret;
use gpuinv_proto::{
    Access, ServerUrl, Token, status_cause,
    v1::{Hello, JoinRequest, agent_service_client::AgentServiceClient},
};
use tracing::warn;

pub(crate) const FILE: &str = "credential";

#[derive(Clone)]
pub(crate) struct Credential {
    /// Access with the node's own secret. It has no secret if the server runs without tokens.
    pub own: Access,
    /// Access with the join token that the operator gave.
    joining: Access,
    file: Option<PathBuf>,
}

impl Credential {
    /// Loads the node's secret, or creates one. A new secret is saved before it is registered, so
    /// that a crash cannot lock the node out.
    pub(crate) fn load(given: Access, file: PathBuf) -> anyhow::Result<Self> {
        let mut saved = Token::read(&file).ok();
        if let Some((saved, given)) = saved.as_mut().zip(given.token.as_ref()) {
            saved.authority = given.authority;
        }
        let mut credential =
            Self { own: given.with_token(saved), joining: given, file: Some(file) };
        if credential.own.token.is_none() {
            credential.renew()?;
        }
        Ok(credential)
    }

    /// Derives the secret from the token and the node's name, for a simulated node that has no
    /// disk.
    pub(crate) fn derived(given: Access, node: &str) -> Self {
        let own = given.with_token(given.token.as_ref().map(|token| token.derive(node)));
        Self { own, joining: given, file: None }
    }

    /// Access without a secret, for a node that has one from before its server turned tokens off.
    /// It needs `http://` addresses, so that an attacker cannot downgrade an agent from TLS.
    pub(crate) fn plaintext_access(&self) -> Option<Access> {
        let asked_for =
            self.joining.token.is_none() && self.joining.servers().iter().all(ServerUrl::is_plain);
        (asked_for && self.own.token.is_some()).then(|| self.joining.clone())
    }

    /// Creates and saves a new secret. Does nothing if there is no join token.
    pub(crate) fn renew(&mut self) -> anyhow::Result<()> {
        let Some(given) = &self.joining.token else { return Ok(()) };
        let secret = Token::generate(given.authority).map_err(anyhow::Error::msg)?;
        if let Some(file) = &self.file
            && let Err(error) = write_secret(file, &secret.reveal())
        {
            warn!(
                "cannot save {}: {error}; until it can, a restart of this agent needs a token made with --rejoin",
                file.display()
            );
        }
        self.own.token = Some(secret);
        Ok(())
    }

    pub(crate) async fn join(&self, hello: &Hello) -> anyhow::Result<()> {
        let secret = self.joining.token.as_ref().and(self.own.token.as_ref());
        let secret = secret.context("the server does not take this node; set GPUINV_TOKEN or give --token-file, with a token from `gpuinv token create --role join`")?;
        let request = JoinRequest {
            node: hello.node.clone(),
            secret_hash: secret.hash().into(),
            instance: hello.instance,
        };
        let joined = AgentServiceClient::new(self.joining.connect().await?).join(request).await;
        joined.map(drop).map_err(|status| anyhow!("cannot join: {}", status_cause(&status)))
    }
}
