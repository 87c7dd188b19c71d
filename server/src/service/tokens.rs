//! Creates, lists and revokes tokens.

use gpuinv_model::{hostlist, limits::check_node_name, text::truncate};
use gpuinv_proto::{Sha256, v1::*};
use tracing::info;

use super::{
    Service,
    parts::{Answer, Lane},
    unreadable, unwritable,
};
use crate::{
    auth::{Auth, Caller, Key, issue},
    error::RequestError,
    store::writer::Urgency,
};

const MAX_NAME: usize = 64;
const MAX_HOST_LIST: usize = 8 << 10;

impl Service {
    fn auth(&self) -> Result<&Auth, RequestError> {
        self.auth.as_ref().ok_or_else(|| {
            RequestError::Conflict("this server runs with --insecure, and has no tokens".to_owned())
        })
    }

    async fn put_token(&self, hash: &Sha256, info: &TokenInfo) -> Result<(), RequestError> {
        let put = async {
            let mut transaction = self.store.lock().await?;
            // A revoked node keeps its name, so that its join token does not let it straight back in.
            let holds_name = info.role() == Role::Node
                && transaction.token_of_node(&info.name).await?.is_some_and(|held| held.0 == *hash);
            transaction.put_token(hash, holds_name.then_some(&info.name), info).await?;
            anyhow::Ok(transaction.finish().await?)
        };
        put.await.map_err(unwritable)?;
        self.auth()?.keyring.refresh().await.map_err(unreadable)
    }
}

fn check(request: &CreateTokenRequest) -> Result<(), String> {
    if matches!(request.role(), Role::Unspecified | Role::Node) {
        return Err("a token's role is join, reader, scheduler or admin".to_owned());
    }
    if !request.name.is_empty()
        && (request.name.len() > MAX_NAME || check_node_name(&request.name).is_err())
    {
        return Err(format!(
            "a token's name has up to {MAX_NAME} letters, digits, '-', '_' and '.'"
        ));
    }
    if request.role() != Role::Join && (request.rejoin || !request.host_list.is_empty()) {
        return Err("only a join token is for certain nodes, or for rejoining".to_owned());
    }
    if request.ttl_ms.is_some_and(|ttl_ms| ttl_ms <= 0) || request.host_list.len() > MAX_HOST_LIST {
        return Err(format!(
            "a token lasts longer than 0, and its host list has at most {MAX_HOST_LIST} bytes"
        ));
    }
    if !request.host_list.is_empty() {
        hostlist::expand(&request.host_list)?.iter().try_for_each(|name| check_node_name(name))?;
    }
    Ok(())
}

impl Service {
    pub(crate) async fn identify(
        &self,
        caller: &Caller,
        _: IdentifyRequest,
    ) -> Result<IdentifyResponse, RequestError> {
        let authority = self.auth.as_ref().and_then(|auth| auth.authority.as_ref());
        Ok(IdentifyResponse {
            token: caller.0.as_deref().cloned(),
            ca_pem: authority.map(|(_, pem)| pem.to_string()).unwrap_or_default(),
        })
    }

    pub(crate) async fn create_token(
        &self,
        caller: &Caller,
        request: CreateTokenRequest,
    ) -> Result<CreateTokenResponse, RequestError> {
        let auth = self.auth()?;
        check(&request).map_err(RequestError::Invalid)?;
        let CreateTokenRequest { role, name, ttl_ms, host_list, rejoin } = request;
        let token = auth.new_token().map_err(RequestError::Internal)?;
        let expires_ms = ttl_ms.map(|ttl_ms| self.now_ms().saturating_add(ttl_ms));
        let steady_ms = self.writer.write(Urgency::Now, |draft| draft.moment.steady_ms).await?;
        let steady_expires_ms = ttl_ms.map(|ttl_ms| steady_ms.saturating_add(ttl_ms));
        let info = issue(
            &token.hash(),
            TokenInfo {
                role,
                name,
                host_list,
                rejoin,
                expires_ms,
                steady_expires_ms,
                ..TokenInfo::default()
            },
            self.now_ms(),
        );
        self.put_token(&token.hash(), &info).await?;
        if expires_ms.is_some() {
            auth.keyring.note_made(token.hash()).await;
        }
        info!(
            "{} made the {} token {} ({})",
            caller.name(),
            info.role().name(),
            info.id,
            info.name
        );
        let server_address = auth.public_address.clone().unwrap_or_default();
        Ok(CreateTokenResponse { info: Some(info), token: token.reveal(), server_address })
    }

    pub(crate) async fn list_tokens(
        &self,
        _: &Caller,
        request: ListTokensRequest,
    ) -> Answer<ListTokensResponse> {
        let (keyring, all) = (self.auth()?.keyring.clone(), request.all);
        keyring.refresh().await.map_err(unreadable)?;
        self.answer(Lane::Tables, move |_, sink| async move {
            let mut keys = keyring.all();
            keys.retain(|(_, key)| all || key.is_in_force() && key.info.role() != Role::Node);
            let tokens = keys.into_iter().map(|(_, key)| TokenInfo::clone(&key.info));
            sink.push_items(tokens, |tokens| ListTokensResponse { tokens })
        })
        .await
    }

    pub(crate) async fn revoke_token(
        &self,
        caller: &Caller,
        request: RevokeTokenRequest,
    ) -> Result<RevokeTokenResponse, RequestError> {
        let (keyring, wanted) = (&self.auth()?.keyring, request.id_or_name.trim());
        keyring.refresh().await.map_err(unreadable)?;
        let whole = wanted.parse::<gpuinv_proto::Token>().ok().map(|token| token.hash());
        let mut keys = keyring.all();
        // A node chooses its own name, so that must not stand in the way of an id or another token's name.
        let fit = |(hash, key): &(Sha256, Key)| match key.info.name == wanted && key.is_in_force() {
            _ if whole == Some(*hash) || key.info.id == wanted => 3,
            true if key.info.role() != Role::Node => 2,
            named => u8::from(named),
        };
        let best = keys.iter().map(fit).max().unwrap_or(0).max(1);
        keys.retain(|key| fit(key) == best);
        // The text may be a mistyped token, so the error shows only its start.
        let shown = truncate(wanted, 12);
        let (hash, key) = match &keys[..] {
            [one] => one,
            [] => {
                return Err(RequestError::NotFound(format!(
                    "no token has an id or name that begins '{shown}'; `gpuinv token list --all` lists them"
                )));
            }
            _ => {
                return Err(RequestError::Conflict(
                    "several tokens have that name; give an id from `gpuinv token list`".to_owned(),
                ));
            }
        };
        let expires_ms = key.info.expires_ms.filter(|_| !key.is_in_force()).or(Some(self.now_ms()));
        let info = TokenInfo { revoked: true, expires_ms, ..TokenInfo::clone(&key.info) };
        self.put_token(hash, &info).await?;
        info!("{} revoked the token {} ({})", caller.name(), info.id, info.name);
        Ok(RevokeTokenResponse { info: Some(info) })
    }
}
