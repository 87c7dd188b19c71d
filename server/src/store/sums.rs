//! The hourly and daily rows of rollups and usage. A sealed block is added to those that it touches.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Context;
use futures_util::TryStreamExt;
use gpuinv_model::time::{DAY, HOUR};
use sqlx::AssertSqlSafe;

use super::{Store, on_either, transaction::Transaction};
use crate::{
    fleet::{Additions, Fleet, live::NodeLive, vitals},
    series::{NodeUsage, Rollup, Sums},
};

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

/// Leaves out of an open block's hours those that a row already has, because the block was sealed meanwhile.
fn drop_included<T>(open: &mut BTreeMap<i64, T>, live: &NodeLive, row: Range<i64>, blocks: i64) {
    if blocks as u64 > live.sealed_blocks {
        open.retain(|hour_ms, _| !row.contains(hour_ms));
    }
}

impl Store {
    /// A node's rollups by their start, for each span that begins in a period, with its open block's.
    pub(crate) async fn rollups(
        &self,
        node: &str,
        live: &NodeLive,
        span_ms: i64,
        period: &Range<i64>,
    ) -> anyhow::Result<Vec<(i64, Rollup)>> {
        let sql = "SELECT start_ms, blocks, data FROM rollups WHERE node = $1 AND span_ms = $2 AND start_ms >= $3 AND start_ms < $4";
        let rows: Vec<(i64, i64, Vec<u8>)> = on_either!(&self.readers, |pool| {
            sqlx::query_as(sql)
                .bind(node)
                .bind(span_ms)
                .bind(period.start)
                .bind(period.end)
                .fetch_all(pool)
                .await
        })?;
        let mut open = Rollup::by_step(&live.open.samples(), span_ms, period);
        let mut rollups = Vec::new();
        for (start_ms, blocks, data) in rows {
            drop_included(&mut open, live, start_ms..start_ms + span_ms, blocks);
            rollups.push((start_ms, decode(&data)?));
        }
        rollups.extend(open);
        Ok(rollups)
    }

    /// What each node's cards used in a period of whole hours. Whole days are read as days.
    pub(crate) async fn usage(
        &self,
        fleet: &Fleet,
        period: &Range<i64>,
    ) -> anyhow::Result<BTreeMap<String, NodeUsage>> {
        let first_day = (period.start + DAY - 1) / DAY * DAY;
        let days =
            first_day.min(period.end)..(period.end / DAY * DAY).max(first_day).min(period.end);
        let mut open: BTreeMap<_, _> = fleet
            .live
            .nodes()
            .map(|(name, live)| (name, (live, vitals::usage_by_hour(&live.vitals))))
            .collect();
        let mut totals = BTreeMap::<String, NodeUsage>::new();
        let sql = "SELECT node, start_ms, blocks, data FROM usage WHERE span_ms = $1 AND start_ms >= $2 AND start_ms < $3";
        for (span_ms, part) in
            [(HOUR, period.start..days.start), (DAY, days.clone()), (HOUR, days.end..period.end)]
        {
            on_either!(&self.readers, |pool| {
                let mut rows = sqlx::query_as::<_, (String, i64, i64, Vec<u8>)>(sql)
                    .bind(span_ms)
                    .bind(part.start)
                    .bind(part.end)
                    .fetch(pool);
                while let Some((node, start_ms, blocks, data)) = rows.try_next().await? {
                    if let Some((live, hours)) = open.get_mut(node.as_str()) {
                        drop_included(hours, live, start_ms..start_ms + span_ms, blocks);
                    }
                    totals.entry(node).or_default().add(&decode(&data)?);
                }
            });
        }
        for (node, (_, hours)) in open {
            hours
                .range(period.clone())
                .for_each(|(_, usage)| totals.entry(node.to_owned()).or_default().add(usage));
        }
        Ok(totals)
    }
}
