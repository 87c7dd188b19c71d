//! One job, and the jobs of one card.

use gpuinv_proto::v1::{Card, DiagOutcome, Event, GetJobResponse, ListJobsRequest, Selection};

use super::{
    Document,
    details::{Source, own_name},
};
use crate::{Table, Value, diag, time};

/// The newest jobs of one card that are shown.
const MAX_JOBS: u32 = 100;

/// The jobs of one card since it last passed a test. A failed test would put their results in doubt.
#[derive(Default)]
pub struct CardJobs {
    pub table: Table,
    pub truncated: bool,
    pub passed_ms: Option<i64>,
}

impl CardJobs {
    pub(super) async fn fetch<S: Source>(
        source: &S,
        card: &Card,
        history: &[Event],
    ) -> Result<Self, S::Error> {
        let own = history.iter().filter(|event| event.card_id == Some(card.id));
        let runs = own.filter_map(|event| event.diag_run.as_ref());
        let passed = runs.filter(|run| diag::verdict(run) == DiagOutcome::Passed);
        let passed_ms = passed.map(|run| run.end_ms).max();
        let placed = card.stays.last().filter(|stay| stay.until_ms.is_none());
        let Some(target) =
            own_name(card).or(placed.map(|stay| format!("{}/{}", stay.node, stay.slot)))
        else {
            return Ok(Self::default());
        };
        // The test's own lease or process ends a moment after it.
        let filter = passed_ms.map(|time_ms| {
            let [passed, later] = [time_ms, time_ms + time::MINUTE].map(time::rfc3339);
            format!("running or start >= {passed} or end > {later}")
        });
        let selection =
            Selection { targets: vec![target], filter: filter.unwrap_or_default(), at_ms: None };
        let request = ListJobsRequest {
            selection: Some(selection),
            since_ms: passed_ms,
            limit: Some(MAX_JOBS),
            ..ListJobsRequest::default()
        };
        let mut jobs = Self { passed_ms, ..Self::default() };
        for part in source.jobs(request).await? {
            jobs.table.append(part.table.unwrap_or_default());
            jobs.truncated = part.truncated;
        }
        Ok(jobs)
    }

    pub(super) fn records(&self) -> Value {
        self.table.clone().into_records().collect()
    }
}

/// The three tables of one job.
#[derive(Default)]
pub struct JobDetails {
    pub job: Table,
    pub cards: Table,
    pub problems: Table,
}

impl JobDetails {
    pub fn append(&mut self, part: GetJobResponse) {
        self.job.append(part.job.unwrap_or_default());
        self.cards.append(part.cards.unwrap_or_default());
        self.problems.append(part.problems.unwrap_or_default());
    }

    pub fn document(&self) -> Document<'_> {
        Document::new(self.job.clone().into_records().next().unwrap_or_default())
            .with_list("cards", self.cards.clone().into_records())
            .with_list("problems", self.problems.clone().into_records())
    }
}
