//! The operations by which administrators and schedulers change the ledger. Nothing here does I/O.
//!
//! An operation validates its whole request before it writes anything, and writes one revision.

mod claims;
pub(crate) mod cordons;
pub(crate) mod diag;
pub(crate) mod expectations;
pub(crate) mod expiry;
pub(crate) mod labels;
pub(crate) mod leases;
pub(crate) mod pods;
pub(crate) mod rename;
pub(crate) mod resolutions;
pub(crate) mod retirement;
pub(crate) mod site_rules;
#[cfg(test)]
mod tests;

use gpuinv_model::limits::TEXT_BYTES;
use gpuinv_proto::v1::{Changed, Event, Selection, Subject};

use crate::{error::RequestError, query::Selected, state::Draft};

/// Resolves a selection. An empty one is refused, so that a forgotten target never changes the whole fleet.
fn select(
    draft: &Draft,
    selection: Option<Selection>,
    subject: Subject,
) -> Result<Selected, RequestError> {
    let selected = select_any(draft, selection, subject)?;
    if selected.everything {
        return Err(RequestError::Invalid("name a target, or give a filter".to_owned()));
    }
    selected.require_match()
}

/// Resolves a selection that may cover the whole fleet, or nothing.
fn select_any(
    draft: &Draft,
    selection: Option<Selection>,
    subject: Subject,
) -> Result<Selected, RequestError> {
    let selection = selection.unwrap_or_default();
    if selection.at_ms.is_some() {
        return Err(RequestError::Invalid("the past cannot be changed".to_owned()));
    }
    Selected::resolve(draft.fleet(), &selection, subject, draft.now_ms)
}

pub(crate) fn check_texts<'a>(
    texts: impl IntoIterator<Item = &'a String>,
) -> Result<(), RequestError> {
    match texts.into_iter().all(|text| text.len() <= TEXT_BYTES) {
        true => Ok(()),
        false => Err(RequestError::Invalid(format!(
            "a name, reason or note has at most {TEXT_BYTES} bytes"
        ))),
    }
}

pub(crate) fn with_author(author: &str, event: Event) -> Event {
    Event { author: Some(author.to_owned()).filter(|author| !author.is_empty()), ..event }
}

fn with_reason(what: &str, reason: &str) -> String {
    if reason.is_empty() { what.to_owned() } else { format!("{what}: {reason}") }
}

/// Runs an operation's writes under one revision, and returns what they changed.
fn write_revision(draft: &mut Draft, write: impl FnOnce(&mut Draft, &mut Changed)) -> Changed {
    let mut changed = Changed::default();
    draft.revise(|draft| write(draft, &mut changed));
    Changed { revision: draft.ledger().revision, ..changed }
}
