//! What administrators and schedulers can have written to the ledger. Nothing here does I/O.
//!
//! An order checks all that can refuse it before it writes anything, and takes one revision.

mod claims;
pub(crate) mod cordons;
pub(crate) mod expectations;
pub(crate) mod expiry;
pub(crate) mod labels;
pub(crate) mod leases;
pub(crate) mod rename;
pub(crate) mod resolutions;
pub(crate) mod retirement;
#[cfg(test)]
mod tests;

use gpuinv_model::limits::TEXT_BYTES;
use gpuinv_proto::v1::{Changed, Event, Selection, Subject};

use crate::{error::RequestError, query::Selected, state::Draft};

/// An order never falls on the whole fleet for want of a target.
fn choose(
    draft: &Draft,
    selection: Option<Selection>,
    subject: Subject,
) -> Result<Selected, RequestError> {
    let chosen = choose_now(draft, selection, subject)?;
    match (chosen.everything, chosen.parts().count()) {
        (true, _) => Err(RequestError::Invalid("name a target, or give a filter".to_owned())),
        (false, 0) => Err(RequestError::NotFound("nothing matches the filter".to_owned())),
        (false, _) => Ok(chosen),
    }
}

fn choose_now(
    draft: &Draft,
    selection: Option<Selection>,
    subject: Subject,
) -> Result<Selected, RequestError> {
    let selection = selection.unwrap_or_default();
    if selection.at_ms.is_some() {
        return Err(RequestError::Invalid("the past cannot be changed".to_owned()));
    }
    Selected::by(draft.fleet(), &selection, subject, draft.now_ms)
}

fn check_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<(), RequestError> {
    match texts.into_iter().all(|text| text.len() <= TEXT_BYTES) {
        true => Ok(()),
        false => Err(RequestError::Invalid(format!(
            "a name, reason or note has at most {TEXT_BYTES} bytes"
        ))),
    }
}

fn by(author: &str, event: Event) -> Event {
    Event { author: Some(author.to_owned()).filter(|author| !author.is_empty()), ..event }
}

fn with_reason(what: &str, reason: &str) -> String {
    if reason.is_empty() { what.to_owned() } else { format!("{what}: {reason}") }
}

/// Runs an order's writes under one revision, and says what they changed.
fn carry_out(draft: &mut Draft, write: impl FnOnce(&mut Draft, &mut Changed)) -> Changed {
    let mut changed = Changed::default();
    draft.revise(|draft| write(draft, &mut changed));
    Changed { revision: draft.ledger().revision, ..changed }
}
