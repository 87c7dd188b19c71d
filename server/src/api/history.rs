//! The service that reads the past.

use gpuinv_model::time::{DAY, HOUR, MINUTE};
use gpuinv_proto::v1::{history_service_server::HistoryService, *};
use tonic::{Request, Status};

use super::{
    Api, events,
    parts::{self, Answer, Parts},
    periods::{empty_period, of_the_present},
    samples, unreadable,
};
use crate::{
    fleet::Refusal,
    query::{self, Chosen, Reporter},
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
        events::list(self, request.into_inner())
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
        let (old, new) = (self.fleet_at(Some(from_ms)).await?, self.fleet_at(to_ms).await?);
        let selection = Selection { at_ms: Some(from_ms), ..selection };
        parts::computed(move || {
            let [before, after] =
                [&old, &new].map(|fleet| Chosen::by(fleet, &selection, Subject::Gpus, time_ms));
            let chosen: Vec<_> = match (before, after) {
                (Err(_), Err(refusal)) | (_, Err(refusal @ Refusal::Malformed(_))) => {
                    return Err(refusal.into());
                }
                (before, after) => before.into_iter().chain(after).collect(),
            };
            let mut differences = query::diff(&old.ledger, &new.ledger, time_ms);
            differences.retain(|event| chosen.iter().any(|chosen| chosen.covers(event)));
            Ok(parts::grouped(differences, |differences| DiffResponse { differences }))
        })
        .await
    }

    async fn list_cards(&self, request: Request<ListCardsRequest>) -> Answer<ListCardsResponse> {
        self.read(
            Some(of_the_present(request.into_inner().selection)?),
            Subject::Gpus,
            |fleet, chosen, now_ms| {
                Ok(parts::grouped(query::cards(fleet, chosen, now_ms), |cards| ListCardsResponse {
                    cards,
                }))
            },
        )
        .await
    }

    async fn list_samples(
        &self,
        request: Request<ListSamplesRequest>,
    ) -> Answer<ListSamplesResponse> {
        samples::list(self, request.into_inner())
    }

    async fn make_report(&self, request: Request<MakeReportRequest>) -> Answer<MakeReportResponse> {
        let mut request = request.into_inner();
        let (kind, now_ms) = (request.kind(), self.now_ms());
        let (mut period, mut usage) = (None, Default::default());
        if !matches!(kind, ReportKind::Summary | ReportKind::Versions) {
            request.selection = Some(of_the_present(request.selection)?);
        }
        if matches!(kind, ReportKind::Utilization | ReportKind::Energy) {
            let until_ms = request.until_ms.unwrap_or(now_ms).clamp(0, now_ms);
            let since_ms = request.since_ms.unwrap_or(until_ms - DAY).max(0);
            if since_ms >= until_ms {
                return Err(empty_period());
            }
            let hours = since_ms / HOUR * HOUR..(until_ms + HOUR - 1) / HOUR * HOUR;
            usage = self.store.usage(&self.writer.fleet(), &hours).await.map_err(unreadable)?;
            period = Some((hours.start, hours.end.min(now_ms)));
        }
        self.read(request.selection.take(), Subject::Gpus, move |fleet, chosen, now_ms| {
            let reporter = Reporter::new(fleet, chosen, &request.group_by, now_ms)
                .map_err(Status::invalid_argument)?;
            let table = match kind {
                ReportKind::Summary => reporter.summary(),
                ReportKind::Versions => reporter.versions().map_err(Status::internal)?,
                ReportKind::Utilization => reporter.utilization(&usage),
                ReportKind::Energy => reporter.energy(&usage),
                ReportKind::Idle => reporter.idle(request.since_ms.unwrap_or(now_ms - IDLE_AFTER)),
                ReportKind::Unspecified => {
                    return Err(Status::invalid_argument("name a kind of report"));
                }
            };
            let (since_ms, until_ms) = period.unzip();
            Ok(parts::of_table(table, |table| MakeReportResponse { table, since_ms, until_ms }))
        })
        .await
    }
}
