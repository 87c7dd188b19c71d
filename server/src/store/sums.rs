//! The hourly and daily rows of rollups, usage and shares. A sealed block is added to those that it touches.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt};
use gpuinv_model::time::{DAY, HOUR};
use sqlx::QueryBuilder;
use tokio::task::spawn_blocking;

use super::{Store, on_either, transaction::Transaction};
use crate::{
    series::{NodeUsage, Rollup, Sums, spans},
    state::{Additions, Fleet, derived, jobs::NodeShares, journal::NodeLive},
};

const ROWS_PER_ADD: usize = 200;
/// One seal adds to at most two hours and two days, so only those statements are worth keeping.
const MAX_PREPARED_ROWS: usize = 4;
const ROWS_PER_CHUNK: usize = 48;
const CHUNKS_AHEAD: usize = 3;
const ROLLUPS_PER_READ: usize = 100;
/// Each node becomes a parameter of the query.
const NODES_PER_READ: usize = 500;

/// Sums that reports read, in a table that is ordered by time.
pub(crate) trait UsageRow: Sums + 'static {
    const TABLE: &str;

    /// By hour.
    fn unsealed(live: &NodeLive) -> BTreeMap<i64, Self>;
}

impl UsageRow for NodeUsage {
    const TABLE: &str = "usage";

    fn unsealed(live: &NodeLive) -> BTreeMap<i64, Self> {
        derived::usage_by_hour(&live.derived)
    }
}

impl UsageRow for NodeShares {
    const TABLE: &str = "shares";

    fn unsealed(live: &NodeLive) -> BTreeMap<i64, Self> {
        live.shares_by_hour()
    }
}

fn decode<T: Sums>(data: &[u8]) -> anyhow::Result<T> {
    T::from_row(data).context("a row of sums is damaged")
}

/// Each row is a node, a start, a count of blocks, and sums.
fn decode_rows<T: Sums>(
    rows: Vec<(String, i64, i64, Vec<u8>)>,
) -> anyhow::Result<Vec<(String, i64, i64, T)>> {
    let decode_row = |(node, start_ms, blocks, data): (_, _, _, Vec<u8>)| {
        Ok((node, start_ms, blocks, decode(&data)?))
    };
    rows.into_iter().map(decode_row).collect()
}

impl Transaction {
    pub(super) async fn add<T: Sums>(
        &mut self,
        table: &'static str,
        additions: Additions<T>,
    ) -> anyhow::Result<()> {
        let mut additions = Vec::from_iter(additions);
        for chunk in additions.chunks_mut(ROWS_PER_ADD) {
            on_either!(&mut self.inner, |tx| {
                // CROSS JOIN makes SQLite look each key up, whatever it thinks of the table's size.
                let mut read =
                    QueryBuilder::<Db>::new("WITH new (place, node, span_ms, start_ms) AS (");
                read.push_values(
                    chunk.iter().zip(0i64..),
                    |mut values, (((node, span_ms, start_ms), _), at)| {
                        values.push_bind(at).push_bind(node).push_bind(span_ms).push_bind(start_ms);
                    },
                );
                read.push(format!(
                    ") SELECT place, data FROM new CROSS JOIN {table} AS old
                     WHERE (old.node, old.span_ms, old.start_ms) = (new.node, new.span_ms, new.start_ms)"
                ));
                let is_common = chunk.len() <= MAX_PREPARED_ROWS;
                let read = read.build_query_as::<(i64, Vec<u8>)>().persistent(is_common);
                for (at, old) in read.fetch_all(&mut **tx).await? {
                    let (sums, _) = &mut chunk[at as usize].1;
                    let mut all: T = decode(&old)?;
                    all.add(sums);
                    *sums = all;
                }
                let mut write = QueryBuilder::<Db>::new(format!(
                    "INSERT INTO {table} (node, span_ms, start_ms, blocks, data) "
                ));
                write.push_values(
                    &*chunk,
                    |mut values, ((node, span_ms, start_ms), (sums, blocks))| {
                        values.push_bind(node).push_bind(span_ms).push_bind(start_ms);
                        values.push_bind(*blocks as i64).push_bind(sums.to_row());
                    },
                );
                write.push(
                    " ON CONFLICT (node, span_ms, start_ms) DO UPDATE SET blocks = excluded.blocks, data = excluded.data",
                );
                write.build().persistent(is_common).execute(&mut **tx).await?;
            });
        }
        Ok(())
    }
}

/// Drops the hours of an open block that a stored row already includes, because the block was sealed meanwhile.
fn drop_included<T>(open: &mut BTreeMap<i64, T>, live: &NodeLive, row: Range<i64>, blocks: i64) {
    if blocks as u64 > live.sealed_blocks {
        open.retain(|hour_ms, _| !row.contains(hour_ms));
    }
}

impl Store {
    /// Reads the next page of a node's rollups, including its open block's, in order. Moves the start of
    /// the period past them.
    pub(crate) async fn next_rollups(
        &self,
        node: &str,
        live: Option<&NodeLive>,
        span_ms: i64,
        period: &mut Range<i64>,
    ) -> anyhow::Result<Vec<(i64, Rollup)>> {
        let sql = "
            SELECT start_ms, blocks, data FROM rollups
            WHERE node = $1 AND span_ms = $2 AND start_ms >= $3 AND start_ms < $4 ORDER BY start_ms LIMIT $5";
        let rows: Vec<(i64, i64, Vec<u8>)> = on_either!(&self.readers, |pool| {
            let query = sqlx::query_as(sql).bind(node).bind(span_ms).bind(period.start);
            query.bind(period.end).bind(ROLLUPS_PER_READ as i64).fetch_all(pool).await
        })?;
        let end_ms = rows.get(ROLLUPS_PER_READ - 1).map_or(period.end, |last| last.0 + span_ms);
        let read = std::mem::replace(&mut period.start, end_ms)..end_ms;
        let live = live.filter(|live| live.open.may_overlap(&read));
        let open = live.map(|live| Rollup::by_step(&live.open.samples(), span_ms, &read));
        let (mut open, mut rollups) = (open.unwrap_or_default(), Vec::new());
        for (start_ms, blocks, data) in rows {
            if let Some(live) = live {
                drop_included(&mut open, live, start_ms..start_ms + span_ms, blocks);
            }
            rollups.push((start_ms, decode(&data)?));
        }
        rollups.extend(open);
        Ok(rollups)
    }

    /// Calls `visit` with what each node's cards used in each day or hour that overlaps a period.
    /// An hour comes whole, as it will be after the next seal, but a day's unsealed part comes as hours.
    /// `by_hour` has, for the start of a day, the nodes whose day must come as hours.
    pub(crate) async fn visit_usage<T: UsageRow>(
        &self,
        fleet: &Fleet,
        period: &Range<i64>,
        by_hour: &BTreeMap<i64, BTreeSet<String>>,
        mut visit: impl FnMut(&str, Range<i64>, T),
    ) -> anyhow::Result<()> {
        let mut open: BTreeMap<_, _> =
            fleet.live.nodes().map(|(name, live)| (name, (live, T::unsealed(live)))).collect();
        let mut reads = Vec::new();
        for (span_ms, part) in spans(period) {
            for (&day_ms, nodes) in by_hour.range(part.clone()).filter(|_| span_ms == DAY) {
                let nodes = Vec::from_iter(nodes);
                let hours = |nodes: &[_]| (HOUR, day_ms..day_ms + DAY, nodes.to_vec());
                reads.extend(nodes.chunks(NODES_PER_READ).map(hours));
            }
            reads.push((span_ms, part, Vec::new()));
        }
        for (span_ms, part, nodes) in reads {
            on_either!(&self.readers, |pool| {
                let mut sql = QueryBuilder::<Db>::new("SELECT node, start_ms, blocks, data FROM ");
                sql.push(T::TABLE).push(" WHERE span_ms = ").push_bind(span_ms);
                if nodes.is_empty() {
                    sql.push(" AND start_ms >= ").push_bind(part.start);
                    sql.push(" AND start_ms < ").push_bind(part.end);
                } else {
                    // With each hour named, the index finds the rows of these nodes alone.
                    let mut list = sql.push(" AND start_ms IN (").separated(", ");
                    part.step_by(HOUR as usize).for_each(|hour_ms| _ = list.push_bind(hour_ms));
                    let mut list = sql.push(") AND node IN (").separated(", ");
                    nodes.iter().for_each(|&node| _ = list.push_bind(node));
                    sql.push(")");
                }
                let query = sql.build_query_as::<(String, i64, i64, Vec<u8>)>();
                // Decoding takes as long as adding up, so it runs beside that.
                let chunks = query.persistent(false).fetch(pool).try_chunks(ROWS_PER_CHUNK);
                let decoding = chunks.map(|rows| async {
                    let rows = rows.map_err(|error| error.1)?;
                    spawn_blocking(|| decode_rows::<T>(rows)).await?
                });
                let mut chunks = decoding.buffered(CHUNKS_AHEAD);
                while let Some(rows) = chunks.try_next().await? {
                    for (node, start_ms, blocks, mut sums) in rows {
                        if span_ms == DAY
                            && by_hour.get(&start_ms).is_some_and(|it| it.contains(&node))
                        {
                            continue;
                        }
                        if let Some((live, hours)) = open.get_mut(node.as_str()) {
                            drop_included(hours, live, start_ms..start_ms + span_ms, blocks);
                            if span_ms == HOUR
                                && let Some(unsealed) = hours.remove(&start_ms)
                            {
                                sums.add(&unsealed);
                            }
                        }
                        visit(&node, start_ms..start_ms + span_ms, sums);
                    }
                }
            });
        }
        let overlaps = |hour_ms| hour_ms + HOUR > period.start && hour_ms < period.end;
        for (node, (_, hours)) in open {
            for (hour_ms, usage) in hours.into_iter().filter(|(hour_ms, _)| overlaps(*hour_ms)) {
                visit(node, hour_ms..hour_ms + HOUR, usage);
            }
        }
        Ok(())
    }
}
