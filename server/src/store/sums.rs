//! The hourly and daily rows of rollups, usage and shares. A sealed block is added to those that it touches.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use anyhow::Context;
use futures_util::TryStreamExt;
use gpuinv_model::time::{DAY, HOUR};
use sqlx::{AssertSqlSafe, QueryBuilder};

use super::{Store, on_either, transaction::Transaction};
use crate::{
    series::{NodeUsage, Rollup, Sums, spans},
    state::{Additions, Fleet, derived, jobs::NodeShares, journal::NodeLive},
};

const ROLLUPS_PER_READ: usize = 100;
/// Each node becomes a parameter of the query.
const NODES_PER_READ: usize = 500;

/// Sums that reports read, in a table that is ordered by time.
pub(crate) trait UsageRow: Sums {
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

impl Transaction {
    pub(super) async fn add<T: Sums>(
        &mut self,
        table: &'static str,
        additions: Additions<T>,
    ) -> anyhow::Result<()> {
        let read =
            format!("SELECT data FROM {table} WHERE node = $1 AND span_ms = $2 AND start_ms = $3");
        let write = format!(
            "INSERT INTO {table} (node, span_ms, start_ms, blocks, data) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (node, span_ms, start_ms) DO UPDATE SET blocks = excluded.blocks, data = excluded.data"
        );
        for ((node, span_ms, start_ms), (mut sums, blocks)) in additions {
            on_either!(&mut self.inner, |tx| {
                let old = sqlx::query_scalar::<_, Vec<u8>>(AssertSqlSafe(&*read))
                    .bind(&node)
                    .bind(span_ms)
                    .bind(start_ms);
                if let Some(old) = old.fetch_optional(&mut **tx).await? {
                    let mut all: T = decode(&old)?;
                    all.add(&sums);
                    sums = all;
                }
                let new =
                    sqlx::query(AssertSqlSafe(&*write)).bind(&node).bind(span_ms).bind(start_ms);
                new.bind(blocks as i64).bind(sums.to_row()).execute(&mut **tx).await?;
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
    /// An hour can come twice, in two pieces. `by_hour` has, for the start of a day, the nodes whose day
    /// must come as hours.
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
                let mut rows = query.persistent(false).fetch(pool);
                while let Some((node, start_ms, blocks, data)) = rows.try_next().await? {
                    if span_ms == DAY && by_hour.get(&start_ms).is_some_and(|it| it.contains(&node))
                    {
                        continue;
                    }
                    if let Some((live, hours)) = open.get_mut(node.as_str()) {
                        drop_included(hours, live, start_ms..start_ms + span_ms, blocks);
                    }
                    visit(&node, start_ms..start_ms + span_ms, decode(&data)?);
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
