//! Checks each request's token and role, and applies the limits on open calls.

mod call_limit;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
pub(crate) use call_limit::{CallLimit, CallPermit};
use gpuinv_proto::{Token, v1::Role};
use http_body_util::Limited;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use super::{
    Caller, Keyring,
    guarded::{Guarded, token_ended},
    keyring::Key,
    routes::{self, Audience, Limit, Route},
};
use crate::{
    net::{
        HttpError,
        listener::{Kind, Peer},
    },
    store::{
        Store,
        writer::{Urgency, Writer},
    },
};

const MAX_WATCHES: usize = 1024;
const MAX_WAITS: usize = 1024;
/// The limit on open calls other than watches, waits and agents' streams.
const MAX_CALLS: usize = 1024;
/// For the routes that need no token.
const MAX_PUBLIC_BODY_BYTES: usize = 4 << 10;
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Middleware {
    /// `None` with `--insecure`.
    keyring: Option<Keyring>,
    store: Store,
    writer: Writer,
    watches: Arc<CallLimit>,
    waits: Arc<CallLimit>,
    calls: Arc<CallLimit>,
}

impl Middleware {
    pub(crate) fn new(keyring: Option<Keyring>, store: Store, writer: Writer) -> Self {
        Self {
            keyring,
            store,
            writer,
            watches: CallLimit::new(MAX_WATCHES, "watches"),
            waits: CallLimit::new(MAX_WAITS, "waits"),
            calls: CallLimit::new(MAX_CALLS, "calls"),
        }
    }

    pub(crate) async fn handle(
        State(middleware): State<Self>,
        request: Request,
        next: Next,
    ) -> Response {
        let is_grpc = speaks_grpc(request.headers());
        let admitted = match routes::find(request.method(), request.uri().path()) {
            // gRPC would answer with status 200, and its error in a header.
            Some(route) if route.is_grpc() && !is_grpc => {
                let why = "this path takes only gRPC; JSON is under /v1/, and /v1/openapi.json lists its routes";
                return HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why).into_response();
            }
            Some(route) => middleware.admit(route, request, next).await,
            None => Err(Status::unimplemented("there is no such route")),
        };
        admitted.unwrap_or_else(|status| match is_grpc {
            true => status.into_http(),
            false => http_error(&status).into_response(),
        })
    }

    async fn admit(&self, route: &Route, request: Request, next: Next) -> Result<Response, Status> {
        let (mut head, mut body) = request.into_parts();
        let peer = head.extensions.get::<Peer>().ok_or_else(|| Status::internal("no peer"))?;
        let key = match (route.audience, &self.keyring) {
            (Audience::Roles(roles), Some(keyring)) => {
                Some(identify(keyring, &head.headers, peer, roles).await?)
            }
            _ => None,
        };
        match route.audience {
            Audience::Anyone => body = Body::new(Limited::new(body, MAX_PUBLIC_BODY_BYTES)),
            _ if route.is_for_agents => peer.connection.promote(Kind::Agent),
            _ => peer.connection.promote(Kind::Client),
        }
        let limit = match route.limit {
            Limit::Unlimited => None,
            Limit::HealthChecks => Some(&peer.connection.health_calls),
            Limit::Waits => Some(&self.waits),
            Limit::Watches => Some(&self.watches),
            Limit::Calls => Some(&self.calls),
        };
        let call = match limit {
            Some(limit) => Some(limit.acquire(&peer.connection.evicted, Instant::now()).await?),
            None => None,
        };
        if route.catches_up {
            self.catch_up().await;
        }
        head.extensions.insert(Caller(key.as_ref().map(|key| Arc::clone(&key.info))));
        let ended = key.filter(|_| !route.outlasts_token).map(|key| key.ended);
        let response = next.run(Request::from_parts(head, body)).await;
        Ok(response.map(|body| Body::new(Guarded::new(body, route.is_grpc(), ended, call))))
    }

    /// Updates the snapshot, so that a client reads its own writes, even those made on another server,
    /// and the ticks that wait for a commit.
    async fn catch_up(&self) {
        if self.writer.statistics.database_is_down.load(Relaxed) {
            return;
        }
        let catch_up = async {
            let is_behind = match self.store.is_shared() {
                true => {
                    self.store.head().await.is_ok_and(|it| it.has_revised(&self.writer.fleet()))
                }
                false => self.writer.is_behind(),
            };
            if is_behind {
                let _ = self.writer.write(Urgency::Now, |_| ()).await;
            }
        };
        // Without its database, a server answers from its last snapshot.
        let _ = timeout(DATABASE_TIMEOUT, catch_up).await;
    }
}

async fn identify(
    keyring: &Keyring,
    headers: &HeaderMap,
    peer: &Peer,
    roles: &[Role],
) -> Result<Key, Status> {
    let Some(value) = headers.get(header::AUTHORIZATION) else {
        return Err(Status::unauthenticated(
            "this server needs a token; set GPUINV_TOKEN, give --token-file, or save one with `gpuinv login`",
        ));
    };
    if !peer.encrypted && !peer.address.ip().to_canonical().is_loopback() {
        return Err(Status::unauthenticated(
            "this token has crossed the network in the clear; revoke it, and use TLS",
        ));
    }
    let bearer = value
        .to_str()
        .ok()
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let token: Token = bearer
        .map_or("", |(_, token)| token)
        .parse()
        .map_err(|why| Status::unauthenticated(format!("the request has {why}")))?;
    let found = timeout(DATABASE_TIMEOUT, keyring.find(&token)).await.ok().and_then(Result::ok);
    let found = found.ok_or_else(|| {
        Status::unavailable("the server cannot read its database, and so cannot check the token")
    })?;
    let key = found.ok_or_else(|| {
        Status::unauthenticated("this server does not know the token; ask an administrator for one")
    })?;
    if !key.is_in_force() {
        return Err(token_ended(if key.info.revoked { "was revoked" } else { "has expired" }));
    }
    if !roles.contains(&key.info.role()) {
        let needed = roles.iter().map(|role| role.name()).collect::<Vec<_>>().join(" or ");
        return Err(Status::permission_denied(format!(
            "this needs a token of role {needed}, and that one's is {}",
            key.info.role().name()
        )));
    }
    Ok(key)
}

fn speaks_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes());
    let rest = content_type.and_then(|value| value.strip_prefix(b"application/grpc"));
    // What goes on with "-web" is another protocol.
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

fn http_error(status: &Status) -> HttpError {
    let message = status.message();
    match status.code() {
        Code::Unauthenticated => HttpError::new(
            StatusCode::UNAUTHORIZED,
            format!("{message}. Over HTTP, send it as the header `Authorization: Bearer TOKEN`"),
        ),
        Code::PermissionDenied => HttpError::new(StatusCode::FORBIDDEN, message),
        Code::Unimplemented => HttpError::no_route(),
        _ => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message),
    }
}
