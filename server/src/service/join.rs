//! How a node gets a credential of its own.

use gpuinv_model::{hostlist, limits::check_node_name, names::NodeNames};
use gpuinv_proto::{
    Sha256,
    v1::{JoinRequest, JoinResponse, Role, TokenInfo},
};
use tracing::{debug, warn};

use super::{Service, unwritable};
use crate::{
    auth::{Caller, issue},
    error::RequestError,
    state::Fleet,
};

impl Service {
    /// `peer` is the caller's IP address.
    pub(crate) async fn join(
        &self,
        caller: &Caller,
        peer: &str,
        request: JoinRequest,
    ) -> Result<JoinResponse, RequestError> {
        let token = caller.0.as_deref().ok_or_else(|| {
            RequestError::Conflict(
                "this server runs with --insecure, and needs no joining".to_owned(),
            )
        })?;
        check_node_name(&request.node).map_err(RequestError::Invalid)?;
        let hash = Sha256::try_from(&request.secret_hash[..])
            .map_err(|_| RequestError::Invalid("a secret's hash has 32 bytes".to_owned()))?;
        if let Err(reason) = self.register(token, &request, &hash).await.map_err(unwritable)? {
            warn!("refused a join as {} with the token {}: {reason}", request.node, token.id);
            if token.host_list.is_empty() || is_made_for(token, &request.node, &self.writer.fleet())
            {
                self.record_name_conflict(&request.node, peer).await;
            }
            return Err(RequestError::Forbidden(reason));
        }
        debug!("{} joined with the token {}", request.node, token.id);
        Ok(JoinResponse {})
    }

    /// The inner error is why the node may not join. The store's lock makes two joins as one node take turns.
    async fn register(
        &self,
        token: &TokenInfo,
        request: &JoinRequest,
        hash: &Sha256,
    ) -> anyhow::Result<Result<(), String>> {
        let node = request.node.as_str();
        let _turn = self.join_lock.lock().await;
        let mut transaction = self.store.lock().await?;
        let held = transaction.token_of_node(node).await?;
        if held.as_ref().is_some_and(|(held, info)| held == hash && !info.revoked) {
            return Ok(Ok(()));
        }
        if transaction.token(hash).await?.is_some() {
            return Ok(Err("that secret has been used; make a new one".to_owned()));
        }
        let fleet = transaction.catch_up(&self.writer.fleet()).await?;
        if let Err(reason) = may_join(
            token,
            request,
            &fleet,
            held.as_ref().map(|(_, info)| info),
            self.sessions.has(node),
            self.now_ms(),
        ) {
            return Ok(Err(reason));
        }
        transaction.free_name(node).await?;
        let info =
            TokenInfo { name: node.to_owned(), role: Role::Node.into(), ..TokenInfo::default() };
        transaction.put_token(hash, Some(node), &issue(hash, info, self.now_ms())).await?;
        Ok(Ok(transaction.finish().await?))
    }
}

/// A token for `gpu01` is valid for `GPU01` or `gpu01.a` too, unless it could mean another node.
fn is_made_for(token: &TokenInfo, name: &String, fleet: &Fleet) -> bool {
    let listed = hostlist::expand(&token.host_list).unwrap_or_default();
    if listed.is_empty() || listed.contains(name) {
        return !listed.is_empty();
    }
    let nodes: NodeNames =
        fleet.ledger.nodes().map(|(node, _)| node).chain([name.as_str()]).collect();
    listed.iter().any(|typed| nodes.candidates(typed) == [name])
}

fn may_join(
    token: &TokenInfo,
    request: &JoinRequest,
    fleet: &Fleet,
    credential: Option<&TokenInfo>,
    connected_here: bool,
    now_ms: i64,
) -> Result<(), String> {
    let name = &request.node;
    let made_for_it = is_made_for(token, name, fleet);
    if !token.host_list.is_empty() && !made_for_it {
        return Err(format!("this token is for other nodes than {name}"));
    }
    let node = fleet.view(name, now_ms).filter(|node| node.state.joined);
    let same_installation = node.and_then(|node| node.live?.instance) == Some(request.instance);
    if credential.is_none() && (node.is_none() || same_installation) {
        return Ok(());
    }
    if !made_for_it && !token.rejoin && token.role() != Role::Admin {
        return Err(format!(
            "a node named {name} has joined before; give this one another --name, or for a reinstall use a token \
             from `gpuinv token create --role join --node {name}`"
        ));
    }
    if credential.is_some_and(|credential| {
        credential.revoked && credential.expires_ms >= Some(token.created_ms)
    }) {
        return Err(format!(
            "{name} was revoked after this token was made; make a new one with `gpuinv token create --role join --node {name}`"
        ));
    }
    match connected_here || node.is_some_and(|node| node.is_heard(now_ms)) {
        true => Err(format!(
            "another agent is connected as {name}; give one of them another --name, or wait if that one has just stopped"
        )),
        false => Ok(()),
    }
}
