//! Authentication and authorization: certificates, tokens, and the middleware that every request passes.

pub(crate) mod bootstrap;
mod caller;
mod certificates;
mod guarded;
mod keyring;
pub(crate) mod middleware;
mod routes;

pub(crate) use bootstrap::{Auth, recover_admin};
pub(crate) use caller::Caller;
pub(crate) use certificates::TlsOptions;
pub(crate) use keyring::{Key, Keyring, issue};
pub(crate) use middleware::Middleware;
pub(crate) use routes::roles_of;
