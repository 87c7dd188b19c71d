//! Reads what the reports on utilisation and energy need.

use gpuinv_model::{Table, time::HOUR};

use super::period_reports::Scope;
use crate::{
    error::RequestError,
    query::UsageReport,
    series::{MAX_TICK_GAP, Shares},
    service::{Service, unreadable},
};

pub(super) async fn read(
    service: &Service,
    scope: Scope<'_>,
    tabulate: fn(&UsageReport) -> Table,
) -> Result<Table, RequestError> {
    let (targets, query) = scope.parse()?;
    let Scope { fleet, now_ms, .. } = scope;
    let (since_ms, until_ms) = (scope.period.start, scope.period.end);
    service.check_kept(&query, since_ms).await?;

    let hours = since_ms / HOUR * HOUR..(until_ms + HOUR - 1) / HOUR * HOUR;
    // The hour that is not over holds nothing after now, and need not be divided there.
    let period = since_ms..if until_ms == now_ms { hours.end } else { until_ms };
    let timeline = service.timeline(fleet, &targets, query, &hours).await?;
    let by_hour = timeline.changes_by_day();
    let mut report = UsageReport::new(fleet, &targets, timeline, period.clone());
    let add = |node: &str, span, usage| report.add(node, span, usage);
    service.store.visit_usage(fleet, &period, &by_hour, add).await.map_err(unreadable)?;

    for ((node, hour_ms), usage) in report.take_undivided()? {
        let mut shares = Shares::new(hour_ms..(hour_ms + HOUR).min(now_ms));
        let around = hour_ms - MAX_TICK_GAP..hour_ms + HOUR;
        let blocks = service.store.blocks(&node, fleet.live.node(&node), &around);
        let mut blocks = blocks.only(&Shares::METRICS);
        while let Some(samples) = blocks.next().await.map_err(unreadable)? {
            shares.add(&samples);
        }
        report.divide(&node, hour_ms, usage, shares);
    }
    Ok(tabulate(&report))
}
