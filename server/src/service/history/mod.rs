//! The reads of the past: differences, cards and reports.

mod period_reports;
mod reliability;
#[cfg(test)]
mod reliability_tests;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::Arc;

use gpuinv_model::time::{CalendarUnit, MINUTE};
use gpuinv_proto::v1::*;

use super::{
    Service,
    parts::{Answer, Lane},
    periods::reject_at_time,
};
use crate::{
    auth::Caller,
    error::RequestError,
    query::{self, Arrangement, Reporter, Selected},
};

const IDLE_AFTER: i64 = 30 * MINUTE;

impl Service {
    pub(crate) async fn diff(&self, _: &Caller, request: DiffRequest) -> Answer<DiffResponse> {
        let DiffRequest { selection, from_ms, to_ms } = request;
        let (selection, time_ms) =
            (reject_at_time(selection)?, to_ms.unwrap_or_else(|| self.now_ms()));
        if from_ms > time_ms {
            return Err(RequestError::Invalid(
                "the first time is after the second; give the earlier one first".to_owned(),
            ));
        }
        self.answer(Lane::Past, move |service, sink| async move {
            let (old, new) =
                (service.fleet_at(Some(from_ms)).await?, service.fleet_at(to_ms).await?);
            let selection = Selection { at_ms: Some(from_ms), ..selection };
            let [before, after] = [&old, &new]
                .map(|fleet| Selected::resolve(fleet, &selection, Subject::Gpus, time_ms));
            let selected: Vec<_> = match (before, after) {
                (Err(_), Err(error)) | (_, Err(error @ RequestError::Invalid(_))) => {
                    return Err(error);
                }
                (before, after) => before.into_iter().chain(after).collect(),
            };
            let mut differences = query::diff(&old.ledger, &new.ledger, time_ms);
            differences.retain(|event| selected.iter().any(|selected| selected.covers(event)));
            sink.push_items(differences, |differences| DiffResponse { differences })
        })
        .await
    }

    pub(crate) async fn list_cards(
        &self,
        _: &Caller,
        request: ListCardsRequest,
    ) -> Answer<ListCardsResponse> {
        let selection = Some(reject_at_time(request.selection)?);
        let policy = Arc::clone(&self.policy);
        self.read(Lane::Lists, selection, Subject::Gpus, move |fleet, selected, now_ms, sink| {
            let cards = query::cards(fleet, selected, &policy, now_ms);
            sink.push_items(cards, |cards| ListCardsResponse { cards })
        })
        .await
    }

    pub(crate) async fn make_report(
        &self,
        _: &Caller,
        mut request: MakeReportRequest,
    ) -> Answer<MakeReportResponse> {
        let kind = request.kind();
        let selection = match kind {
            ReportKind::Utilization
            | ReportKind::Energy
            | ReportKind::Usage
            | ReportKind::Failures
            | ReportKind::Availability => {
                return period_reports::report(self, request).await;
            }
            ReportKind::Summary | ReportKind::Versions => request.selection.take(),
            ReportKind::Idle | ReportKind::Outliers => {
                Some(reject_at_time(request.selection.take())?)
            }
            ReportKind::Unspecified => {
                return Err(RequestError::Invalid("name a kind of report".to_owned()));
            }
        };
        let by_calendar = request.group_by.iter().any(|name| CalendarUnit::parse(name).is_some());
        if by_calendar || request.month.is_some() {
            let reason = "this report covers no period, so it has no days or months";
            return Err(RequestError::Invalid(reason.to_owned()));
        }
        let mut arrangement = Arrangement::new(&request).map_err(RequestError::Invalid)?;
        self.read(Lane::Tables, selection, Subject::Gpus, move |fleet, selected, now_ms, sink| {
            let reporter = Reporter::new(fleet, selected, &request.group_by, now_ms)
                .map_err(RequestError::Invalid)?;
            let table = match kind {
                ReportKind::Versions => reporter.versions().map_err(RequestError::Internal)?,
                ReportKind::Idle => reporter.idle(request.since_ms.unwrap_or(now_ms - IDLE_AFTER)),
                ReportKind::Outliers => reporter.outliers(),
                _ => reporter.summary(),
            };
            let part = |table| MakeReportResponse { table, ..MakeReportResponse::default() };
            let count = table.columns.len();
            let columns = arrangement.add(table, count, ()).map_err(RequestError::Invalid)?;
            sink.push_table(columns, arrangement.take_rows().into_iter().map(|(_, row)| row), part)
        })
        .await
    }
}
