//! Collects the table of jobs from their parts, which come a page at a time.

use std::{collections::HashSet, ops::Range};

use gpuinv_model::{Column, Table, Value, fields::JobRow};
use gpuinv_proto::v1::{ListJobsRequest, Selection, Subject};

use super::{JobPart, LiveJobs, WholeJob, job_row, may_still_run, slot_at};
use crate::{
    error::RequestError,
    query::{
        Catalogue, Field, Filter, Selected,
        field::keep_distinct,
        table::{check_field_count, compare, sort_key},
    },
    state::{Fleet, jobs::job_key},
};

const MAX_JOBS: usize = 100_000;
/// With more nodes than this, reading all jobs is as quick as naming them.
const MAX_NAMED_NODES: usize = 200;

pub(crate) struct JobList<'a> {
    fleet: &'a Fleet,
    now_ms: i64,
    pub period: Range<i64>,
    targets: Selected,
    filter: Filter,
    columns: Vec<Field>,
    sort: Vec<(&'a str, bool)>,
    sort_fields: Vec<Field>,
    limit: usize,
    /// The keys that `take` has returned.
    seen: HashSet<i64>,
    rows: Vec<ListedJob>,
    truncated: bool,
}

struct ListedJob {
    start_ms: i64,
    end_ms: i64,
    sort_values: Vec<Value>,
    values: Vec<Value>,
}

impl<'a> JobList<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        selection: Selection,
        request: &'a ListJobsRequest,
        now_ms: i64,
    ) -> Result<Self, RequestError> {
        check_field_count(request.columns.len() + request.sort.len())
            .map_err(RequestError::Invalid)?;
        let catalogue =
            Catalogue { ledger: &fleet.ledger, subject: Subject::Jobs, ledger_only: false };
        let find = |name: &str| catalogue.find(name).map_err(RequestError::Invalid);
        let mut columns = match &request.columns[..] {
            [] => catalogue.all(),
            names => names.iter().map(|name| find(name)).collect::<Result<_, _>>()?,
        };
        keep_distinct(&mut columns);
        let sort = Vec::from_iter(request.sort.iter().map(|key| sort_key(key)));
        let filter = Filter::parse(&selection.filter, catalogue).map_err(RequestError::Invalid)?;
        let targets = Selection { targets: selection.targets, ..Selection::default() };
        Ok(Self {
            fleet,
            now_ms,
            period: request.since_ms.unwrap_or(i64::MIN)..request.until_ms.unwrap_or(i64::MAX),
            targets: Selected::resolve(fleet, &targets, Subject::Gpus, now_ms)?,
            filter,
            columns,
            sort_fields: sort.iter().map(|(name, _)| find(name)).collect::<Result<_, _>>()?,
            sort,
            limit: request.limit.map_or(MAX_JOBS, |limit| MAX_JOBS.min(limit as usize)),
            seen: HashSet::new(),
            rows: Vec::new(),
            truncated: false,
        })
    }

    /// The key of the one job that the filter asks for.
    pub(crate) fn only_key(&self) -> Option<i64> {
        self.filter.required_text("job").map(job_key)
    }

    /// The nodes whose jobs must be read. Empty means all.
    pub(crate) fn nodes(&self) -> Vec<String> {
        let are_few = !self.targets.everything && self.targets.parts().count() <= MAX_NAMED_NODES;
        self.targets.parts().filter(|_| are_few).map(|(name, _)| name.to_owned()).collect()
    }

    fn is_chosen(&self, part @ (node, job): &JobPart) -> bool {
        let is_target = |card| {
            self.targets.everything || {
                let slot = slot_at(&self.fleet.ledger, card, node, job.start_ms);
                self.targets.includes(node, slot.unwrap_or_default(), card)
            }
        };
        job.start_ms < self.period.end
            && (job.end_ms.unwrap_or(self.now_ms) >= self.period.start
                || self.now_ms >= self.period.start && may_still_run(self.fleet, part, self.now_ms))
            && job.gpus.iter().any(|gpu| is_target(gpu.card))
    }

    /// Lists the plain processes among some parts. Returns the keys of the other jobs that may
    /// match, which must be read whole and given to `add`.
    pub(crate) fn take<'p>(&mut self, parts: impl Iterator<Item = &'p JobPart>) -> Vec<i64> {
        let mut keys = Vec::new();
        for part @ (_, job) in parts {
            let holder = JobRow::new(&job.holder);
            // Another part of the job may know what this one does not.
            let value = |field: &Field| {
                let value = field
                    .origin
                    .in_ledger()
                    .then(|| field.value(job_row(&self.fleet.ledger, &holder)));
                value.filter(|value| value.is_known() || field.column.name == "job")
            };
            if !self.is_chosen(part) || !self.filter.may_match(&value) {
                continue;
            }
            if job.holder.job.is_none() {
                self.add(WholeJob::from(part.clone()));
            } else if self.seen.insert(job.key()) {
                keys.push(job.key());
            }
        }
        keys
    }

    /// Like `take`, for rows of the store.
    pub(crate) fn take_stored(&mut self, live: &LiveJobs, parts: &[JobPart]) -> Vec<i64> {
        self.take(parts.iter().filter(|part| !live.has(part)))
    }

    pub(crate) fn add(&mut self, job: WholeJob) {
        let fields = job.row(self.fleet, self.now_ms);
        let row = job_row(&self.fleet.ledger, &fields);
        if !job.parts.iter().any(|part| self.is_chosen(part)) || !self.filter.matches(row) {
            return;
        }
        let read = |fields: &[Field]| fields.iter().map(|field| field.value(row)).collect();
        let (sort_values, values) = (read(&self.sort_fields), read(&self.columns));
        self.rows.push(ListedJob {
            start_ms: job.start_ms,
            end_ms: job.end_ms,
            sort_values,
            values,
        });
        if self.rows.len() > self.limit + self.limit / 4 + 1000 {
            self.keep_within_limit();
        }
    }

    /// Whether no job that ended before this time can still get into the list.
    pub(crate) fn is_full_before(&self, time_ms: i64) -> bool {
        let later = self.rows.iter().filter(|row| row.end_ms > time_ms).count();
        self.sort.is_empty()
            && later >= self.limit
            && (self.truncated || self.rows.len() > self.limit)
    }

    fn keep_within_limit(&mut self) {
        let keys = columns_of(&self.sort_fields);
        self.rows.sort_by(|a, b| {
            let by_fields = compare(&keys, &self.sort, &a.sort_values, &b.sort_values);
            by_fields.then((b.end_ms, b.start_ms).cmp(&(a.end_ms, a.start_ms)))
        });
        self.truncated |= self.rows.len() > self.limit;
        self.rows.truncate(self.limit);
    }

    /// The table, and whether the limit has left jobs out.
    pub(crate) fn finish(mut self) -> (Table, bool) {
        self.keep_within_limit();
        if self.sort.is_empty() {
            self.rows.sort_by_key(|row| (row.start_ms, row.end_ms));
        }
        let rows = self.rows.into_iter().map(|row| row.values).collect();
        (Table { columns: columns_of(&self.columns), rows }, self.truncated)
    }
}

fn columns_of(fields: &[Field]) -> Vec<Column> {
    fields.iter().map(|field| field.column.clone()).collect()
}
