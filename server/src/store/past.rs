//! Reading the ledger's past: its state at a time, its changes in a period, and those after a revision.

use std::{collections::HashMap, ops::Range};

use futures_util::{TryStreamExt, stream::BoxStream};
use gpuinv_model::time::MINUTE;
use sqlx::AssertSqlSafe;

use gpuinv_model::fields;

use super::{Store, load::read_version, on_either, retention::TRANSIENT_KEPT};
use crate::state::{
    Fleet, Ledger,
    record::{Record, Stale, Version},
};

/// The versions of one revision.
pub(crate) struct Change {
    pub revision: u64,
    pub versions: Vec<Version>,
}

/// The ledger, moving forward through a period by the time of observation.
pub(crate) struct Replay<'a> {
    /// The fleet at the current time of the replay. It has no live state.
    pub fleet: Fleet,
    rows: BoxStream<'a, sqlx::Result<ReplayRow>>,
    next: Option<ReplayRow>,
    /// The revision of each key's last applied version. A later revision can have an earlier time, and then wins.
    revisions: HashMap<String, i64>,
}

/// The time, key, revision and data of a version.
type ReplayRow = (i64, String, i64, Vec<u8>);

/// The condition for the records that a detail needs.
fn needed(detail: fields::Replay) -> &'static str {
    match detail {
        fields::Replay::Facts => "NOT fleeting AND (key LIKE 'node/%' OR key LIKE 'slot/%')",
        fields::Replay::Lasting => "NOT fleeting",
        fields::Replay::Everything => "TRUE",
    }
}

/// The condition that the current version of an ended version's record had not begun by a time.
fn not_overruled(time: &str) -> String {
    format!(
        "NOT EXISTS (SELECT 1 FROM records AS newest
            WHERE newest.key = records.key AND newest.until_revision IS NULL AND newest.since_ms <= {time})"
    )
}

impl Store {
    /// The ledger by the time of observation, as far as `known` has it.
    pub(crate) async fn ledger_at(&self, time_ms: i64, known: &Ledger) -> anyhow::Result<Ledger> {
        let mut ledger = self.rewind(known, time_ms, fields::Replay::Everything).await?;
        let sql =
            "SELECT max(since_revision) FROM records WHERE until_ms IS NULL AND since_ms <= $1";
        let unchanged: Option<i64> = on_either!(&self.readers, |pool| {
            sqlx::query_scalar(sql).bind(time_ms).fetch_one(pool).await
        })?;
        ledger.revision = ledger.revision.max(unchanged.unwrap_or(0) as u64).min(known.revision);
        Ok(ledger)
    }

    /// Takes out of `known` what began after a time, and puts back what ended after it. The two ledgers
    /// share all else. The result has the highest revision that was put back.
    async fn rewind(
        &self,
        known: &Ledger,
        time_ms: i64,
        detail: fields::Replay,
    ) -> anyhow::Result<Ledger> {
        let (needed, not_overruled) = (needed(detail), not_overruled("$1"));
        // One statement, so that all four parts see one state of the store, which may be ahead of `known`.
        let sql = format!(
            "SELECT TRUE, key, since_revision, data FROM records
                WHERE until_ms > $1 AND since_ms <= $1 AND {needed} AND {not_overruled}
            UNION ALL SELECT TRUE, key, since_revision, data FROM records
                WHERE since_revision > $2 AND until_revision IS NULL AND since_ms <= $1 AND {needed}
            UNION ALL SELECT FALSE, key, since_revision, data FROM records
                WHERE until_ms IS NULL AND since_ms > $1 AND {needed}
            UNION ALL SELECT FALSE, key, since_revision, data FROM records
                WHERE since_revision > $2 AND {needed}"
        );
        let (mut ledger, mut applied) = (known.clone(), HashMap::new());
        ledger.revision = 0;
        on_either!(&self.readers, |pool| {
            let query = sqlx::query_as::<_, (bool, String, i64, Vec<u8>)>(AssertSqlSafe(sql));
            let mut rows = query.bind(time_ms).bind(known.revision as i64).fetch(pool);
            while let Some((held, key, revision, data)) = rows.try_next().await? {
                // Rows come in any order. The highest revision that held at the time wins.
                let rank = if held { revision as u64 } else { 0 };
                let best = applied.entry(key).or_default();
                if Some(rank) > *best {
                    *best = Some(rank);
                    ledger.apply(Version { removed: !held, ..read_version(&data)? });
                    ledger.revision = ledger.revision.max(rank);
                }
            }
        });
        Ok(ledger)
    }

    /// Returns a replay at the start of the period. Records that `detail` leaves out stay as `known` has them,
    /// but for staleness, which would change the health of each time.
    pub(crate) async fn replay(
        &self,
        known: &Ledger,
        period: &Range<i64>,
        detail: fields::Replay,
    ) -> anyhow::Result<Replay<'_>> {
        let mut ledger = self.rewind(known, period.start, detail).await?;
        if detail < fields::Replay::Everything {
            for (name, _) in known.nodes().filter(|(_, node)| node.stale) {
                let stale = Record::Stale(Stale { node: name.to_owned(), excused: false });
                ledger.apply(Version { removed: true, record: Some(stale) });
            }
        }
        let fleet = Fleet::ledger_only(ledger);
        let (needed, not_overruled) = (needed(detail), not_overruled("records.since_ms"));
        let select = format!(
            "SELECT since_ms, key, since_revision, data FROM records
            WHERE since_ms > $1 AND since_ms < $2 AND {needed}"
        );
        // Two ranges of one index, where one condition with OR would read the whole table.
        let sql = format!(
            "{select} AND until_ms IS NULL UNION ALL {select} AND until_ms > $1 AND {not_overruled}
            ORDER BY since_ms, since_revision"
        );
        let mut rows = on_either!(&self.readers, |pool| {
            sqlx::query_as(AssertSqlSafe(sql)).bind(period.start).bind(period.end).fetch(pool)
        });
        Ok(Replay { fleet, next: rows.try_next().await?, rows, revisions: HashMap::new() })
    }

    /// The earliest time of observation in the ledger.
    pub(crate) async fn first_record_ms(&self) -> sqlx::Result<Option<i64>> {
        let sql = "SELECT min(since_ms) FROM records WHERE NOT fleeting";
        on_either!(&self.readers, |pool| sqlx::query_scalar(sql).fetch_one(pool).await)
    }

    /// Whether records that a detail needs may have been deleted since a time.
    pub(crate) async fn has_pruned(
        &self,
        detail: fields::Replay,
        since_ms: i64,
        now_ms: i64,
    ) -> sqlx::Result<bool> {
        // The client counted back from its own clock, a moment earlier.
        let is_old = since_ms < now_ms - TRANSIENT_KEPT - MINUTE;
        Ok(detail == fields::Replay::Everything && is_old && self.pruned_revision().await? > 0)
    }

    /// The revisions after one, up to another. `None` if they hold more than `limit` versions, or some
    /// are no longer kept.
    pub(crate) async fn changes(
        &self,
        after: u64,
        up_to: u64,
        limit: usize,
    ) -> anyhow::Result<Option<Vec<Change>>> {
        let sql = "SELECT since_revision, data FROM records WHERE since_revision > $1 AND since_revision <= $2 ORDER BY since_revision LIMIT $3";
        let rows: Vec<(i64, Vec<u8>)> = on_either!(&self.readers, |pool| {
            sqlx::query_as(sql)
                .bind(after as i64)
                .bind(up_to as i64)
                .bind(limit as i64 + 1)
                .fetch_all(pool)
                .await
        })?;
        let change = |rows: &[(i64, Vec<u8>)]| {
            let versions =
                rows.iter().map(|(_, data)| read_version(data)).collect::<anyhow::Result<_>>()?;
            anyhow::Ok(Change { revision: rows[0].0 as u64, versions })
        };
        if rows.len() > limit || after < self.pruned_revision().await? {
            return Ok(None);
        }
        rows.chunk_by(|a, b| a.0 == b.0).map(change).collect::<anyhow::Result<_>>().map(Some)
    }

    /// The ledger as it was before `changes`, which lead up to `current`. The two share what is unchanged.
    /// `None` if that revision is no longer kept.
    pub(crate) async fn undo(
        &self,
        current: &Ledger,
        changes: &[Change],
        revision: u64,
    ) -> anyhow::Result<Option<Ledger>> {
        let mut ledger = current.clone();
        for version in changes.iter().flat_map(|change| &change.versions) {
            ledger.apply(Version { removed: true, ..version.clone() });
        }
        let sql = "
            SELECT data FROM records
            WHERE key IN (SELECT key FROM records WHERE since_revision > $1 AND since_revision <= $2)
                AND since_revision <= $1 AND until_revision > $1";
        on_either!(&self.readers, |pool| {
            let mut rows = sqlx::query_scalar::<_, Vec<u8>>(sql)
                .bind(revision as i64)
                .bind(current.revision as i64)
                .fetch(pool);
            while let Some(data) = rows.try_next().await? {
                ledger.apply(read_version(&data)?);
            }
        });
        ledger.revision = revision;
        // Checked last, since retention may have deleted rows during the query.
        Ok((revision >= self.pruned_revision().await?).then_some(ledger))
    }

    async fn pruned_revision(&self) -> sqlx::Result<u64> {
        let sql = "SELECT pruned_revision FROM head";
        on_either!(&self.readers, |pool| sqlx::query_scalar::<_, i64>(sql).fetch_one(pool).await)
            .map(|revision| revision as u64)
    }
}

impl Replay<'_> {
    /// When the ledger next changes.
    pub(crate) fn next_ms(&self) -> Option<i64> {
        self.next.as_ref().map(|row| row.0)
    }

    /// Applies the versions up to and at a time, and calls `before` with each one first.
    pub(crate) async fn advance(
        &mut self,
        time_ms: i64,
        mut before: impl FnMut(&Ledger, &Record),
    ) -> anyhow::Result<()> {
        while let Some((_, key, revision, data)) = self.next.take_if(|row| row.0 <= time_ms) {
            let applied = self.revisions.entry(key).or_default();
            if revision > *applied {
                *applied = revision;
                let version = read_version(&data)?;
                version.record.iter().for_each(|record| before(&self.fleet.ledger, record));
                self.fleet.ledger.apply(version);
            }
            self.next = self.rows.try_next().await?;
        }
        Ok(())
    }
}
