//! Who makes a request, as its token proves.

use std::sync::Arc;

use gpuinv_proto::v1::{Role, TokenInfo};

use crate::error::RequestError;

/// `None` on a server that runs without tokens.
#[derive(Clone, Default)]
pub(crate) struct Caller(pub Option<Arc<TokenInfo>>);

impl Caller {
    pub(crate) fn role(&self) -> Option<Role> {
        self.0.as_ref().map(|token| token.role())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.as_ref().map_or("", |token| &token.name)
    }

    /// Adds the token's name to the author's name that the caller gave.
    pub(crate) fn sign(&self, author: &mut String) {
        match &self.0 {
            Some(token) if author.is_empty() || *author == token.name => {
                author.clone_from(&token.name)
            }
            Some(token) => *author = format!("{author} as {}", token.name),
            None => {}
        }
    }

    pub(crate) fn check_node(&self, node: &str) -> Result<(), RequestError> {
        match &self.0 {
            Some(token) if token.name != node => Err(RequestError::Forbidden(format!(
                "this credential speaks for {} alone",
                token.name
            ))),
            _ => Ok(()),
        }
    }
}
