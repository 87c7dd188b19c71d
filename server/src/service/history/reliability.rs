//! Reads what the reports on failures and availability need.

use gpuinv_model::{Table, fields::Replay, time::DAY};
use gpuinv_proto::v1::EventKind;

use super::period_reports::Scope;
use crate::{
    error::RequestError,
    query::{self, ReliabilityReport},
    service::{Service, unreadable},
    store::EventQuery,
};

/// A repair that ends in the period may have begun before it. One that is older still counts from its finding.
const REPAIRS_LOOKBACK: i64 = 30 * DAY;

pub(super) async fn failures(service: &Service, scope: Scope<'_>) -> Result<Table, RequestError> {
    let query = EventQuery {
        period: scope.period.clone(),
        revisions: (0, scope.fleet.ledger.revision),
        kinds: vec![EventKind::GpuReplaced.into()],
        nodes: Vec::new(),
        newest_first: true,
    };
    let (mut pages, mut events) = (service.store.events(&query), Vec::new());
    while let Some(page) = pages.next().await.map_err(unreadable)? {
        events.extend(page);
    }
    let replacements = query::replacements(&scope.fleet.ledger, events, &scope.period);
    // A replay starts with the changes of its first moment applied, and these must be counted.
    let start_ms = scope.period.start - 1;
    replay(service, scope, start_ms, &replacements, |report| report.failures()).await
}

pub(super) async fn availability(
    service: &Service,
    scope: Scope<'_>,
) -> Result<Table, RequestError> {
    let start_ms = scope.period.start - REPAIRS_LOOKBACK;
    replay(service, scope, start_ms, &[], |report| report.availability()).await
}

async fn replay(
    service: &Service,
    scope: Scope<'_>,
    start_ms: i64,
    replacements: &[query::Replacement],
    tabulate: fn(&ReliabilityReport) -> Table,
) -> Result<Table, RequestError> {
    let (targets, query) = scope.parse()?;
    let Scope { fleet, period, .. } = scope;
    service.check_kept(&query, period.start).await?;
    let (replayed, detail) = (start_ms..period.end, query.detail().max(Replay::Lasting));
    let mut past =
        service.store.replay(&fleet.ledger, &replayed, detail).await.map_err(unreadable)?;
    let mut report =
        ReliabilityReport::new(fleet, &targets, &service.policy, query, period, &past.fleet.ledger);
    report.update(&past.fleet, start_ms)?;
    let mut replacements = replacements.iter().peekable();
    loop {
        let next_ms = past.next_ms();
        while let Some(due) = replacements.next_if(|it| next_ms.is_none_or(|ms| it.time_ms <= ms)) {
            report.add_replacement(&past.fleet, due);
        }
        let Some(time_ms) = next_ms else { break };
        let advance = past.advance(time_ms, |ledger, record| report.touch(ledger, record));
        advance.await.map_err(unreadable)?;
        report.update(&past.fleet, time_ms)?;
    }
    report.finish(&past.fleet);
    Ok(tabulate(&report))
}
