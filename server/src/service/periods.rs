//! What the calls that cover a period share: their checks, and the ledger's past.

use std::ops::Range;

use gpuinv_proto::v1::{Selection, Subject};

use super::{Service, unreadable};
use crate::{
    error::RequestError,
    query::{PastQuery, Selected, Timeline},
    state::Fleet,
};

/// Refuses a selection with `at_ms`, for calls that take a period instead.
pub(super) fn reject_at_time(selection: Option<Selection>) -> Result<Selection, RequestError> {
    Some(selection.unwrap_or_default()).filter(|selection| selection.at_ms.is_none()).ok_or_else(
        || {
            RequestError::Invalid(
                "this covers a period, and takes no one time to look at".to_owned(),
            )
        },
    )
}

pub(super) fn empty_period() -> RequestError {
    RequestError::Invalid(
        "the period is empty; `since` must be before `until`, and not in the future".to_owned(),
    )
}

/// Resolves the targets in the present fleet, and parses the filter, which applies to the ledger of each time.
pub(super) fn parse_selection(
    fleet: &Fleet,
    selection: &Selection,
) -> Result<(Selected, PastQuery), RequestError> {
    let query = PastQuery::new(&fleet.ledger, &selection.filter).map_err(RequestError::Invalid)?;
    Ok((resolve_targets(fleet, selection)?, query))
}

pub(super) fn resolve_targets(
    fleet: &Fleet,
    selection: &Selection,
) -> Result<Selected, RequestError> {
    let targets = Selection { targets: selection.targets.clone(), ..Selection::default() };
    Selected::resolve(fleet, &targets, Subject::Gpus, 0)
}

impl Service {
    /// Refuses a query whose fields are no longer known for a time.
    pub(super) async fn check_kept(
        &self,
        query: &PastQuery,
        since_ms: i64,
    ) -> Result<(), RequestError> {
        match self.store.has_pruned(query.detail(), since_ms, self.now_ms()).await {
            Ok(false) => Ok(()),
            Ok(true) => Err(RequestError::Invalid("whether a GPU was available, busy, leased or stale is kept for 30 days; give a later `since`".to_owned())),
            Err(error) => Err(unreadable(error)),
        }
    }

    /// Replays the ledger through a period. The caller must hold a turn in `Lane::Past`.
    pub(super) async fn timeline(
        &self,
        fleet: &Fleet,
        targets: &Selected,
        query: PastQuery,
        period: &Range<i64>,
    ) -> Result<Timeline, RequestError> {
        let replay = self.store.replay(&fleet.ledger, period, query.detail());
        let mut replay = replay.await.map_err(unreadable)?;
        let mut timeline = Timeline::new(query, &replay.fleet.ledger);
        timeline.update(&replay.fleet, targets, period.start)?;
        while let Some(time_ms) = replay.next_ms() {
            let advance = replay.advance(time_ms, |ledger, record| timeline.touch(ledger, record));
            advance.await.map_err(unreadable)?;
            timeline.update(&replay.fleet, targets, time_ms)?;
        }
        Ok(timeline)
    }
}
