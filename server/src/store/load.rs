//! Reading the logs into memory: all of them at the start, and then whatever others have added.

use anyhow::Context;
use futures_util::TryStreamExt;
use prost::Message;

use super::{Head, on_either, transaction::Transaction};
use crate::state::{
    Fleet,
    journal::{JournalRow, NodeLive},
    record::Version,
};

/// A row with backlogs in it can have a megabyte.
const JOURNAL_ROWS_PER_READ: i64 = 16;

impl Transaction {
    pub(super) async fn load(&mut self) -> anyhow::Result<Fleet> {
        let mut fleet = Fleet { epoch: self.head.epoch, ..Fleet::default() };
        on_either!(&mut self.inner, |tx| {
            let sql = "SELECT data FROM records WHERE until_ms IS NULL";
            let mut records = sqlx::query_scalar::<_, Vec<u8>>(sql).fetch(&mut **tx);
            while let Some(data) = records.try_next().await? {
                fleet.ledger.apply(read_version(&data)?);
            }
            drop(records);
            let sql = "SELECT node, data FROM checkpoints";
            let mut checkpoints = sqlx::query_as::<_, (String, Vec<u8>)>(sql).fetch(&mut **tx);
            while let Some((node, data)) = checkpoints.try_next().await? {
                let checkpoint = NodeLive::decode(&data[..])
                    .with_context(|| format!("the checkpoint of {node} is damaged"))?;
                fleet.live.restore(&node, checkpoint);
            }
        });
        self.replay_journal(&mut fleet).await?;
        (fleet.ledger.revision, fleet.live.position) = (self.head.revision, self.head.position);
        Ok(fleet)
    }

    /// The fleet with all that has been committed, by any server.
    pub(crate) async fn catch_up(&mut self, known: &Fleet) -> anyhow::Result<Fleet> {
        let mut fleet = known.clone();
        if Head::from_fleet(known) == self.head {
            return Ok(fleet);
        }
        if self.head.epoch != known.epoch {
            return self.load().await;
        }
        let behind = self.head.position.checked_sub(known.live.position);
        let replayed = self.replay_journal(&mut fleet).await.ok();
        // Rows that this server needs were trimmed, or the database was restored.
        if replayed.is_none() || replayed != behind || self.head.revision < known.ledger.revision {
            return self.load().await;
        }
        let sql = "SELECT data FROM records WHERE since_revision > $1 ORDER BY since_revision";
        let after = known.ledger.revision as i64;
        let versions: Vec<Vec<u8>> = on_either!(&mut self.inner, |tx| sqlx::query_scalar(sql)
            .bind(after)
            .fetch_all(&mut **tx)
            .await)?;
        for data in versions {
            fleet.ledger.apply(read_version(&data)?);
        }
        fleet.ledger.revision = self.head.revision;
        Ok(fleet)
    }

    /// Returns how many rows it applied.
    async fn replay_journal(&mut self, fleet: &mut Fleet) -> anyhow::Result<u64> {
        let sql =
            "SELECT position, data FROM journal WHERE position > $1 ORDER BY position LIMIT $2";
        let mut count = 0;
        loop {
            let after = fleet.live.position as i64;
            let rows: Vec<(i64, Vec<u8>)> = on_either!(&mut self.inner, |tx| {
                sqlx::query_as(sql)
                    .bind(after)
                    .bind(JOURNAL_ROWS_PER_READ)
                    .fetch_all(&mut **tx)
                    .await
            })?;
            if rows.is_empty() {
                return Ok(count);
            }
            for (position, data) in rows {
                let row = JournalRow::decode(&data[..]).ok();
                let replayed = row.and_then(|row| fleet.live.replay(position as u64, row));
                replayed.with_context(|| format!("row {position} of the journal is damaged"))?;
                (fleet.live.position, count) = (position as u64, count + 1);
            }
        }
    }
}

pub(super) fn read_version(data: &[u8]) -> anyhow::Result<Version> {
    Version::decode(data).context("a record of the ledger is damaged")
}
