//! Reading events, a page at a time.

use std::ops::Range;

use anyhow::Context;
use gpuinv_proto::v1::{Event, EventKind};
use prost::Message;
use sqlx::QueryBuilder;

use super::{Store, on_either};

const EVENTS_PER_READ: usize = 2000;

/// The conditions on events that the database can check.
#[derive(Clone)]
pub(crate) struct EventQuery {
    pub period: Range<i64>,
    /// The first revision is excluded, and the second included.
    pub revisions: (u64, u64),
    /// Empty means all.
    pub kinds: Vec<i32>,
    /// Empty means all. All moves are read, since a move's node is only its destination.
    pub nodes: Vec<String>,
    /// True orders by time, newest first. False orders by revision, oldest first.
    pub newest_first: bool,
}

pub(crate) struct EventPages<'a> {
    store: &'a Store,
    query: &'a EventQuery,
    /// The time, revision and ordinal of the last event read.
    last: Option<(i64, i64, i64)>,
    done: bool,
}

impl Store {
    pub(crate) fn events<'a>(&'a self, query: &'a EventQuery) -> EventPages<'a> {
        EventPages { store: self, query, last: None, done: query.revisions.0 >= query.revisions.1 }
    }
}

impl EventPages<'_> {
    pub(crate) fn is_done(&self) -> bool {
        self.done
    }

    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<Vec<Event>>> {
        if self.done {
            return Ok(None);
        }
        let query = self.query;
        // The index is by time alone. Without this bound, each page would pass over all pages before it.
        let last_read = self.last.filter(|_| query.newest_first);
        let end_ms = last_read.map_or(query.period.end, |(time_ms, ..)| time_ms + 1);
        let rows: Vec<(i64, i64, i64, Vec<u8>)> = on_either!(&self.store.readers, |pool| {
            let mut sql = QueryBuilder::<Db>::new(
                "SELECT time_ms, revision, ordinal, data FROM events WHERE time_ms >= ",
            );
            sql.push_bind(query.period.start).push(" AND time_ms < ").push_bind(end_ms);
            sql.push(" AND revision > ").push_bind(query.revisions.0 as i64);
            sql.push(" AND revision <= ").push_bind(query.revisions.1 as i64);
            if !query.kinds.is_empty() {
                let mut list = sql.push(" AND kind IN (").separated(", ");
                query.kinds.iter().for_each(|&kind| _ = list.push_bind(i64::from(kind)));
                sql.push(")");
            }
            if !query.nodes.is_empty() {
                let mut list = sql.push(" AND (node IN (").separated(", ");
                query.nodes.iter().for_each(|node| _ = list.push_bind(node));
                sql.push(format!(") OR kind = {})", EventKind::GpuMoved as i32));
            }
            if let Some((time_ms, revision, ordinal)) = self.last {
                match query.newest_first {
                    true => sql
                        .push(" AND (time_ms, revision, ordinal) < (")
                        .push_bind(time_ms)
                        .push(", "),
                    false => sql.push(" AND (revision, ordinal) > ("),
                };
                sql.push_bind(revision).push(", ").push_bind(ordinal).push(")");
            }
            let order = if query.newest_first {
                "time_ms DESC, revision DESC, ordinal DESC"
            } else {
                "revision, ordinal"
            };
            sql.push(format!(" ORDER BY {order} LIMIT {EVENTS_PER_READ}"));
            sql.build_query_as().persistent(false).fetch_all(pool).await
        })?;
        self.last =
            rows.last().map(|&(time_ms, revision, ordinal, _)| (time_ms, revision, ordinal));
        self.done = rows.len() < EVENTS_PER_READ;
        rows.iter()
            .map(|(.., data)| Event::decode(&data[..]).context("an event is damaged"))
            .collect::<Result<_, _>>()
            .map(Some)
    }
}
