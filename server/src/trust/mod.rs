//! Who may come in: the certificates, the tokens, and the gate that every request passes.

mod caller;
mod certificates;
mod founding;
mod gate;
mod guarded;
mod keyring;
mod listener;
mod routes;

pub(crate) use caller::Caller;
pub(crate) use certificates::TlsOptions;
pub use founding::ADMIN_TOKEN_FILE;
pub(crate) use founding::{Trust, recover_admin};
pub(crate) use gate::Gate;
pub(crate) use keyring::{Key, Keyring, issue};
pub(crate) use listener::{Peer, serve};
