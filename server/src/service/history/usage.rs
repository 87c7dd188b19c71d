//! Reads what the reports on utilisation, energy and jobs need.

use std::ops::Range;

use gpuinv_model::{Table, time::HOUR};

use super::period_reports::Scope;
use crate::{
    error::RequestError,
    query::{JobQuery, JobReport, PastQuery, Selected, UsageReport},
    series::{Divider, MAX_TICK_GAP},
    service::{Service, periods::resolve_targets, unreadable},
};

pub(super) async fn read(
    service: &Service,
    scope: Scope<'_>,
    tabulate: fn(&UsageReport) -> Table,
) -> Result<Table, RequestError> {
    let (targets, query) = scope.parse()?;
    let mut report = read_rows(service, &scope, &targets, query).await?;
    for ((node, hour_ms), usage) in report.take_undivided()? {
        report.divide(&node, hour_ms, usage, &read_samples(service, &scope, &node, hour_ms).await?);
    }
    Ok(tabulate(&report))
}

pub(super) async fn read_jobs(service: &Service, scope: Scope<'_>) -> Result<Table, RequestError> {
    let (ledger, period) = (&scope.fleet.ledger, row_period(&scope));
    let query = JobQuery::new(ledger, &scope.selection.filter, scope.group_by);
    let query = query.map_err(RequestError::Invalid)?;
    let targets = resolve_targets(scope.fleet, scope.selection)?;
    let cards = read_rows(service, &scope, &targets, query.of_cards(ledger)).await?;
    let (by_hour, mut report) = (cards.changes_by_day(), JobReport::new(cards, query));
    let add = |node: &str, span, shares| report.add(node, span, shares);
    service.store.visit_usage(scope.fleet, &period, &by_hour, add).await.map_err(unreadable)?;
    for ((node, hour_ms), usage) in report.take_undivided()? {
        report.divide(&node, hour_ms, usage, &read_samples(service, &scope, &node, hour_ms).await?);
    }
    report.table()
}

/// The hour that is not over holds nothing after now, and need not be divided there.
fn row_period(scope: &Scope) -> Range<i64> {
    let is_until_now = scope.period.end == scope.now_ms;
    scope.period.start..if is_until_now { whole_hours(&scope.period).end } else { scope.period.end }
}

fn whole_hours(period: &Range<i64>) -> Range<i64> {
    period.start / HOUR * HOUR..(period.end + HOUR - 1) / HOUR * HOUR
}

/// Adds up the cards' hours and days. Those that must be divided are left.
async fn read_rows<'a>(
    service: &Service,
    scope: &Scope<'a>,
    targets: &'a Selected,
    query: PastQuery,
) -> Result<UsageReport<'a>, RequestError> {
    let (fleet, period) = (scope.fleet, row_period(scope));
    service.check_kept(&query, period.start).await?;
    let timeline = service.timeline(fleet, targets, query, &whole_hours(&period)).await?;
    let mut report = UsageReport::new(fleet, targets, timeline, period.clone());
    let by_hour = report.changes_by_day();
    let add = |node: &str, span, usage| report.add(node, span, usage);
    service.store.visit_usage(fleet, &period, &by_hour, add).await.map_err(unreadable)?;
    Ok(report)
}

async fn read_samples(
    service: &Service,
    scope: &Scope<'_>,
    node: &str,
    hour_ms: i64,
) -> Result<Divider, RequestError> {
    let mut divider = Divider::new(hour_ms..(hour_ms + HOUR).min(scope.now_ms));
    let around = hour_ms - MAX_TICK_GAP..hour_ms + HOUR;
    let blocks = service.store.blocks(node, scope.fleet.live.node(node), &around);
    let mut blocks = blocks.only(&Divider::METRICS);
    while let Some(samples) = blocks.next().await.map_err(unreadable)? {
        divider.add(&samples);
    }
    Ok(divider)
}
