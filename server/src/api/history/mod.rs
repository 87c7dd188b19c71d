//! The service that reads the past.

#[cfg(test)]
mod tests;
mod usage;

use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{history_service_server::HistoryService, *};
use tonic::{Request, Status};

use super::{
    Api, events,
    parts::{Answer, Lane, Parts},
    periods::of_the_present,
    samples,
};
use crate::{
    error::RequestError,
    query::{self, Reporter, Selected},
};

const IDLE_AFTER: i64 = 30 * MINUTE;

#[tonic::async_trait]
impl HistoryService for Api {
    type ListEventsStream = Parts<ListEventsResponse>;
    type DiffStream = Parts<DiffResponse>;
    type ListCardsStream = Parts<ListCardsResponse>;
    type ListSamplesStream = Parts<ListSamplesResponse>;
    type MakeReportStream = Parts<MakeReportResponse>;

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Answer<ListEventsResponse> {
        events::list(self, request.into_inner()).await
    }

    async fn diff(&self, request: Request<DiffRequest>) -> Answer<DiffResponse> {
        let DiffRequest { selection, from_ms, to_ms } = request.into_inner();
        let (selection, time_ms) =
            (of_the_present(selection)?, to_ms.unwrap_or_else(|| self.now_ms()));
        if from_ms > time_ms {
            return Err(Status::invalid_argument(
                "the first time is after the second; give the earlier one first",
            ));
        }
        self.answer(Lane::Past, move |api, sink| async move {
            let (old, new) = (api.fleet_at(Some(from_ms)).await?, api.fleet_at(to_ms).await?);
            let selection = Selection { at_ms: Some(from_ms), ..selection };
            let [before, after] =
                [&old, &new].map(|fleet| Selected::by(fleet, &selection, Subject::Gpus, time_ms));
            let chosen: Vec<_> = match (before, after) {
                (Err(_), Err(refusal)) | (_, Err(refusal @ RequestError::Invalid(_))) => {
                    return Err(refusal.into());
                }
                (before, after) => before.into_iter().chain(after).collect(),
            };
            let mut differences = query::diff(&old.ledger, &new.ledger, time_ms);
            differences.retain(|event| chosen.iter().any(|chosen| chosen.covers(event)));
            sink.push_items(differences, |differences| DiffResponse { differences })
        })
        .await
    }

    async fn list_cards(&self, request: Request<ListCardsRequest>) -> Answer<ListCardsResponse> {
        let selection = Some(of_the_present(request.into_inner().selection)?);
        self.read(Lane::Lists, selection, Subject::Gpus, |fleet, chosen, now_ms, sink| {
            sink.push_items(query::cards(fleet, chosen, now_ms), |cards| ListCardsResponse {
                cards,
            })
        })
        .await
    }

    async fn list_samples(
        &self,
        request: Request<ListSamplesRequest>,
    ) -> Answer<ListSamplesResponse> {
        samples::list(self, request.into_inner()).await
    }

    async fn make_report(&self, request: Request<MakeReportRequest>) -> Answer<MakeReportResponse> {
        let mut request = request.into_inner();
        let kind = request.kind();
        let selection = match kind {
            ReportKind::Utilization | ReportKind::Energy => {
                return usage::report(self, request).await;
            }
            ReportKind::Summary | ReportKind::Versions => request.selection.take(),
            ReportKind::Idle => Some(of_the_present(request.selection.take())?),
            ReportKind::Unspecified => {
                return Err(Status::invalid_argument("name a kind of report"));
            }
        };
        self.read(Lane::Tables, selection, Subject::Gpus, move |fleet, chosen, now_ms, sink| {
            let reporter = Reporter::new(fleet, chosen, &request.group_by, now_ms)
                .map_err(Status::invalid_argument)?;
            let table = match kind {
                ReportKind::Versions => reporter.versions().map_err(Status::internal)?,
                ReportKind::Idle => reporter.idle(request.since_ms.unwrap_or(now_ms - IDLE_AFTER)),
                _ => reporter.summary(),
            };
            let part = |table| MakeReportResponse { table, ..MakeReportResponse::default() };
            sink.push_table(table.columns, table.rows, part)
        })
        .await
    }
}
