//! Reading the ledger's past: its state at a time, and its changes after a revision.

use futures_util::TryStreamExt;

use super::{Store, fold::read_version, on_either};
use crate::fleet::{Ledger, record::Version};

/// The versions of one revision.
pub(crate) struct Change {
    pub revision: u64,
    pub versions: Vec<Version>,
}

impl Store {
    /// The ledger by the time of observation, as far as `known` has it.
    pub(crate) async fn ledger_at(&self, time_ms: i64, known: &Ledger) -> anyhow::Result<Ledger> {
        // Two ranges of one index, where one condition with OR would read the whole table.
        let sql = "
            SELECT since_revision, data FROM records WHERE until_ms IS NULL AND since_ms <= $1
            UNION ALL SELECT since_revision, data FROM records WHERE until_ms > $1 AND since_ms <= $1";
        let mut rows: Vec<(i64, Vec<u8>)> = on_either!(&self.readers, |pool| sqlx::query_as(sql)
            .bind(time_ms)
            .fetch_all(pool)
            .await)?;
        rows.sort_by_key(|(revision, _)| *revision);
        let mut ledger = Ledger::default();
        for (revision, data) in rows {
            ledger.apply(read_version(&data)?);
            ledger.revision = (revision as u64).min(known.revision);
        }
        Ok(ledger)
    }

    /// The revisions after one, up to another. `None` if they hold more than `most` versions, or some
    /// are no longer kept.
    pub(crate) async fn changes(
        &self,
        after: u64,
        up_to: u64,
        most: usize,
    ) -> anyhow::Result<Option<Vec<Change>>> {
        let sql = "SELECT since_revision, data FROM records WHERE since_revision > $1 AND since_revision <= $2 ORDER BY since_revision LIMIT $3";
        let rows: Vec<(i64, Vec<u8>)> = on_either!(&self.readers, |pool| {
            sqlx::query_as(sql)
                .bind(after as i64)
                .bind(up_to as i64)
                .bind(most as i64 + 1)
                .fetch_all(pool)
                .await
        })?;
        let change = |rows: &[(i64, Vec<u8>)]| {
            let versions =
                rows.iter().map(|(_, data)| read_version(data)).collect::<anyhow::Result<_>>()?;
            anyhow::Ok(Change { revision: rows[0].0 as u64, versions })
        };
        if rows.len() > most || after < self.pruned_revision().await? {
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
        // Asked last, since pruning may have taken rows from under the query.
        Ok((revision >= self.pruned_revision().await?).then_some(ledger))
    }

    async fn pruned_revision(&self) -> sqlx::Result<u64> {
        let sql = "SELECT pruned_revision FROM head";
        on_either!(&self.readers, |pool| sqlx::query_scalar::<_, i64>(sql).fetch_one(pool).await)
            .map(|revision| revision as u64)
    }
}
