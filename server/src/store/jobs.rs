//! Reading the rows of jobs.

use std::ops::Range;

use anyhow::Context;
use sqlx::QueryBuilder;

use super::{Store, on_either};
use crate::state::jobs::Job;

const JOBS_PER_READ: usize = 500;

type Row = (String, i64, i64, i64, Vec<u8>);

/// The jobs that ran in a period, those that ran last first.
pub(crate) struct JobPages<'a> {
    store: &'a Store,
    period: Range<i64>,
    /// Empty means all.
    nodes: Vec<String>,
    /// The last time, node, start and key of the last row read.
    last: Option<(i64, String, i64, i64)>,
    done: bool,
}

/// A job that is no longer in the live state has ended, at the latest time that is known of it.
fn decode((node, _, _, last_ms, data): Row) -> anyhow::Result<(String, Job)> {
    let job = Job::from_row(&data).context("a job's row is damaged")?;
    Ok((node, Job { end_ms: Some(last_ms), ..job }))
}

impl Store {
    pub(crate) fn jobs(&self, period: Range<i64>, nodes: Vec<String>) -> JobPages<'_> {
        JobPages { store: self, period, nodes, last: None, done: false }
    }

    /// All rows with these keys, each with its node.
    pub(crate) async fn jobs_by_key(&self, keys: &[i64]) -> anyhow::Result<Vec<(String, Job)>> {
        let mut rows = Vec::<Row>::new();
        for keys in keys.chunks(JOBS_PER_READ) {
            rows.extend(on_either!(&self.readers, |pool| {
                let mut sql = QueryBuilder::<Db>::new(
                    "SELECT node, start_ms, job, last_ms, data FROM jobs WHERE job IN (",
                );
                let mut list = sql.separated(", ");
                keys.iter().for_each(|key| _ = list.push_bind(key));
                sql.push(")").build_query_as().persistent(false).fetch_all(pool).await
            })?);
        }
        rows.into_iter().map(decode).collect()
    }
}

impl JobPages<'_> {
    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<Vec<(String, Job)>>> {
        if self.done {
            return Ok(None);
        }
        let rows: Vec<Row> = on_either!(&self.store.readers, |pool| {
            let mut sql = QueryBuilder::<Db>::new(
                "SELECT node, start_ms, job, last_ms, data FROM jobs WHERE last_ms >= ",
            );
            sql.push_bind(self.period.start).push(" AND start_ms < ").push_bind(self.period.end);
            if !self.nodes.is_empty() {
                let mut list = sql.push(" AND node IN (").separated(", ");
                self.nodes.iter().for_each(|node| _ = list.push_bind(node));
                sql.push(")");
            }
            if let Some((last_ms, node, start_ms, key)) = &self.last {
                // The index is by time alone, and needs a bound of its own.
                sql.push(" AND last_ms <= ").push_bind(last_ms);
                let mut list = sql.push(" AND (last_ms, node, start_ms, job) < (").separated(", ");
                list.push_bind(last_ms).push_bind(node).push_bind(start_ms).push_bind(key);
                sql.push(")");
            }
            sql.push(" ORDER BY last_ms DESC, node DESC, start_ms DESC, job DESC LIMIT ");
            sql.push(JOBS_PER_READ).build_query_as().persistent(false).fetch_all(pool).await
        })?;
        self.done = rows.len() < JOBS_PER_READ;
        self.last = rows.last().map(|row| (row.3, row.0.clone(), row.1, row.2));
        rows.into_iter().map(decode).collect::<Result<_, _>>().map(Some)
    }
}
