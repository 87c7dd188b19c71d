//! Clearing findings, accepting them as normal, and undoing either.

use gpuinv_proto::v1::{EventKind, Muting, Resolution, ResolveRequest, ResolveResponse, Subject};

use super::{check_texts, select_any, with_author, with_reason};
use crate::{
    error::RequestError,
    health::{self, Rule},
    state::{Draft, record::Record},
};

pub(crate) fn resolve(
    draft: &mut Draft,
    request: ResolveRequest,
) -> Result<ResolveResponse, RequestError> {
    check_texts([&request.author, &request.reason])?;
    health::check_names(draft.ledger(), &request.rules).map_err(RequestError::Invalid)?;
    let muting = match request.resolution() {
        Resolution::Clear => Muting::Cleared,
        Resolution::Accept => Muting::Accepted,
        Resolution::Undo => Muting::Unspecified,
        Resolution::Unspecified => {
            return Err(RequestError::Invalid("say whether to clear, accept or undo".to_owned()));
        }
    };
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let selected = select_any(draft, request.selection, Subject::Gpus)?;
    if selected.everything && request.rules.is_empty() {
        return Err(RequestError::Invalid("name a target or a rule, or give a filter".to_owned()));
    }
    let mut response = ResolveResponse::default();
    draft.revise(|draft| {
        for (node, record) in selected.findings(&fleet, &request.rules, now_ms) {
            let lasting = record.gone_ms.is_none()
                && !Rule::named(&record.finding.rule).is_some_and(|rule| rule.flags.clearable);
            match muting {
                Muting::Unspecified if record.finding.muting() == muting => continue,
                Muting::Accepted if record.closed || record.finding.muting() == muting => continue,
                Muting::Cleared if !record.counts() => continue,
                Muting::Cleared if lasting => {
                    response.still_true_count += 1;
                    continue;
                }
                _ => response.changed_count += 1,
            }
            let mut new = record.clone();
            new.finding.set_muting(muting);
            if new.counts() {
                draft.emit(with_author(
                    &request.author,
                    health::event(EventKind::FindingOpened, node, &new, now_ms),
                ));
            } else if muting != Muting::Unspecified {
                let mut event = health::event(EventKind::FindingClosed, node, record, now_ms);
                event.summary = with_reason(
                    &format!("{}: {}", muting.name(), record.finding.summary),
                    &request.reason,
                );
                draft.emit(with_author(&request.author, event));
            }
            draft.put(now_ms, Record::Finding(new));
        }
    });
    Ok(ResolveResponse { revision: draft.ledger().revision, ..response })
}
