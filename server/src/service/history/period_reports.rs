//! What all reports on a period share: the period, and going by day or month.
//!
//! A kind of report makes one table for one period. This runs it for each day or month.

use std::ops::Range;

use gpuinv_model::{
    Table, Value,
    answers::reports::period_columns,
    time::{DAY, HOUR},
};
use gpuinv_proto::v1::{MakeReportRequest, MakeReportResponse, ReportKind, Selection};

use super::{reliability, usage};
use crate::{
    error::RequestError,
    query::{Arrangement, Calendar, PastQuery, Piece, Selected},
    service::{
        Service,
        parts::{Answer, Lane, Sink},
        periods::{empty_period, parse_selection, reject_at_time},
        unreadable,
    },
    state::Fleet,
};

/// What one table is made of.
pub(super) struct Scope<'a> {
    pub fleet: &'a Fleet,
    pub selection: &'a Selection,
    /// Without `day` and `month`. Empty means one row for all.
    pub group_by: &'a [String],
    /// Never empty, and ends at `now_ms` at the latest.
    pub period: Range<i64>,
    pub now_ms: i64,
}

impl Scope<'_> {
    /// The targets, and the filter with the fields to group by.
    pub(super) fn parse(&self) -> Result<(Selected, PastQuery), RequestError> {
        let (targets, query) = parse_selection(self.fleet, self.selection)?;
        let query = query.group_by(&self.fleet.ledger, self.group_by);
        Ok((targets, query.map_err(RequestError::Invalid)?))
    }
}

/// The field that a kind groups by, and the length of its period, where the request names none.
fn defaults(kind: ReportKind) -> (&'static str, i64) {
    match kind {
        ReportKind::Usage => ("user", DAY),
        ReportKind::Failures | ReportKind::Availability => ("model", 30 * DAY),
        _ => ("model", DAY),
    }
}

async fn make_table(
    service: &Service,
    kind: ReportKind,
    scope: Scope<'_>,
) -> Result<Table, RequestError> {
    match kind {
        ReportKind::Utilization => usage::read(service, scope, |report| report.utilization()).await,
        ReportKind::Energy => usage::read(service, scope, |report| report.energy()).await,
        ReportKind::Usage => usage::read_jobs(service, scope).await,
        ReportKind::Failures => reliability::failures(service, scope).await,
        ReportKind::Availability => reliability::availability(service, scope).await,
        _ => Err(RequestError::Internal("this report covers no period".to_owned())),
    }
}

pub(super) async fn report(
    service: &Service,
    mut request: MakeReportRequest,
) -> Answer<MakeReportResponse> {
    let (kind, now_ms) = (request.kind(), service.now_ms());
    let (default_field, default_length_ms) = defaults(kind);
    let selection = reject_at_time(request.selection.take())?;
    let mut group_by = std::mem::take(&mut request.group_by);
    if group_by.is_empty() {
        group_by.push(default_field.to_owned());
    }
    let calendar =
        Calendar::new(&request.time_zone, &mut group_by).map_err(RequestError::Invalid)?;
    let period = choose_period(&request, &calendar, default_length_ms, now_ms)?;
    let mut pieces = calendar.cut(period).map_err(RequestError::Invalid)?;
    if let [_, between @ .., _] = &pieces[..]
        && !between.is_empty()
    {
        // A day before the first record has no rows, and is the slowest to replay. The first and the last
        // piece still tell the period.
        let first_ms = service.store.first_record_ms().await.map_err(unreadable)?;
        let hour_ms = first_ms.map_or(i64::MAX, |first_ms| first_ms - first_ms % HOUR);
        pieces.drain(1..=between.partition_point(|piece| piece.period.end <= hour_ms));
    }
    let mut arrangement = Arrangement::new(&request).map_err(RequestError::Invalid)?;

    let reader = service.clone();
    let produce = move |sink: Sink<MakeReportResponse>| async move {
        let (count, mut has_begun) = (pieces.len(), false);
        for (at, Piece { period, keys }) in pieces.into_iter().enumerate() {
            // A turn for each piece, so that a year by day keeps no other reader waiting.
            let _turn = sink.turn(Lane::Past).await;
            let (fleet, selection, group_by) = (&reader.writer.fleet(), &selection, &group_by);
            let scope = Scope { fleet, selection, group_by, period: period.clone(), now_ms };
            let table = make_table(&reader, kind, scope).await?;
            let own_count = keys.len() + table.columns.len();
            let table = with_keys_and_period(table, &calendar, &keys, &period);
            let columns = arrangement.add(table, own_count, period.clone());
            let columns = columns.map_err(RequestError::Invalid)?;
            let is_ready = !arrangement.sorts() || at + 1 == count;
            let rows = if is_ready { arrangement.take_rows() } else { Vec::new() };
            // A part without rows says which period was covered, and that the call is alive.
            let mut parts =
                Vec::from_iter(rows.chunk_by(|a, b| a.0 == b.0).map(|rows| (&rows[0].0, rows)));
            if parts.iter().all(|(covered, _)| **covered != period) {
                parts.push((&period, &[]));
            }
            for (period, rows) in parts {
                let (since_ms, until_ms) = (Some(period.start), Some(period.end));
                let is_first = !std::mem::replace(&mut has_begun, true);
                let columns = if is_first { columns.clone() } else { Vec::new() };
                let part = |table| MakeReportResponse { table, since_ms, until_ms };
                sink.push_table(columns, rows.iter().map(|(_, row)| row.clone()), part)?;
            }
        }
        Ok(())
    };
    service.reads.stream(service.stopping.clone(), produce).await
}

/// Puts the day or month before a table's own columns, and `since` and `until` after them.
fn with_keys_and_period(
    table: Table,
    calendar: &Calendar,
    keys: &[Value],
    period: &Range<i64>,
) -> Table {
    let ends = [period.start, period.end].map(Value::Time);
    Table {
        columns: [calendar.columns(), table.columns, period_columns().into()].concat(),
        rows: table.rows.into_iter().map(|row| [keys, &row, &ends].concat()).collect(),
    }
}

fn choose_period(
    request: &MakeReportRequest,
    calendar: &Calendar,
    default_length_ms: i64,
    now_ms: i64,
) -> Result<Range<i64>, RequestError> {
    let (mut since_ms, mut until_ms) = (request.since_ms, request.until_ms);
    if let Some(text) = &request.month {
        if since_ms.is_some() || until_ms.is_some() {
            let reason = "a month is the whole period; leave out `since` and `until`";
            return Err(RequestError::Invalid(reason.to_owned()));
        }
        let month = calendar.month(text).map_err(RequestError::Invalid)?;
        if month.start >= now_ms {
            return Err(RequestError::Invalid(format!("the month {} has not begun", text.trim())));
        }
        (since_ms, until_ms) = (Some(month.start), Some(month.end));
    }
    let until_ms = until_ms.unwrap_or(now_ms).clamp(0, now_ms);
    let since_ms = since_ms.or_else(|| calendar.default_since_ms(until_ms));
    let since_ms = since_ms.unwrap_or(until_ms - default_length_ms).max(0);
    if since_ms >= until_ms {
        return Err(empty_period());
    }
    Ok(since_ms..until_ms)
}
