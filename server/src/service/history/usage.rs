//! Reads what the reports on a period need.

use gpuinv_model::{
    Table,
    time::{DAY, HOUR},
};
use gpuinv_proto::v1::{MakeReportRequest, MakeReportResponse, ReportKind};

use crate::{
    error::RequestError,
    query::UsageReport,
    series::{MAX_TICK_GAP, Shares},
    service::{
        Service,
        parts::{Answer, Lane},
        periods::{empty_period, parse_selection, reject_at_time},
        unreadable,
    },
};

pub(super) async fn report(
    service: &Service,
    request: MakeReportRequest,
) -> Answer<MakeReportResponse> {
    service
        .answer(Lane::Past, move |service, sink| async move {
            let (fleet, now_ms, kind) = (service.writer.fleet(), service.now_ms(), request.kind());
            let until_ms = request.until_ms.unwrap_or(now_ms).clamp(0, now_ms);
            let since_ms = request.since_ms.unwrap_or(until_ms - DAY).max(0);
            if since_ms >= until_ms {
                return Err(empty_period());
            }
            let (targets, query) = parse_selection(&fleet, &reject_at_time(request.selection)?)?;
            let query =
                query.group_by(&fleet.ledger, &request.group_by).map_err(RequestError::Invalid)?;
            service.check_kept(&query, since_ms).await?;

            let hours = since_ms / HOUR * HOUR..(until_ms + HOUR - 1) / HOUR * HOUR;
            // The hour that is not over holds nothing after now, and need not be divided there.
            let period = since_ms..if until_ms == now_ms { hours.end } else { until_ms };
            let timeline = service.timeline(&fleet, &targets, query, &hours).await?;
            let by_hour = timeline.changes_by_day();
            let mut report = UsageReport::new(&fleet, &targets, timeline, period.clone());
            let add = |node: &str, span, usage| report.add(node, span, usage);
            service.store.visit_usage(&fleet, &period, &by_hour, add).await.map_err(unreadable)?;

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
            let Table { columns, rows } =
                if kind == ReportKind::Energy { report.energy() } else { report.utilization() };
            let (since_ms, until_ms) = (Some(since_ms), Some(until_ms));
            sink.push_table(columns, rows, |table| MakeReportResponse { table, since_ms, until_ms })
        })
        .await
}
