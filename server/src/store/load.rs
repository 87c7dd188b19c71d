//! Reading the logs into memory: all of them at the start, and then whatever others have added.

use anyhow::Context;
use futures_util::TryStreamExt;
use prost::Message;
use tokio::task::spawn_blocking;

use super::{Head, on_either, transaction::Transaction};
use crate::state::{
    Fleet,
    journal::{JournalRow, NodeLive},
    record::Version,
};

/// A row with backlogs in it can have a megabyte.
const JOURNAL_ROWS_PER_READ: i64 = 8;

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

    /// Returns how many rows it applied. Another thread applies them while the next ones are read.
    async fn replay_journal(&mut self, fleet: &mut Fleet) -> anyhow::Result<u64> {
        let (mut rows, mut count) = (self.read_journal(fleet.live.position).await?, 0);
        while let Some(&(last, _)) = rows.last() {
            count += rows.len() as u64;
            let mut live = std::mem::take(&mut fleet.live);
            let replaying = spawn_blocking(move || {
                for (position, row) in rows {
                    live.replay(position, row).with_context(|| damaged_row(position))?;
                }
                anyhow::Ok(live)
            });
            rows = self.read_journal(last).await?;
            fleet.live = replaying.await??;
            fleet.live.position = last;
        }
        Ok(count)
    }

    async fn read_journal(&mut self, after: u64) -> anyhow::Result<Vec<(u64, JournalRow)>> {
        let sql =
            "SELECT position, data FROM journal WHERE position > $1 ORDER BY position LIMIT $2";
        let rows: Vec<(i64, Vec<u8>)> = on_either!(&mut self.inner, |tx| {
            let query = sqlx::query_as(sql).bind(after as i64).bind(JOURNAL_ROWS_PER_READ);
            query.fetch_all(&mut **tx).await
        })?;
        let decode = |(position, data): (i64, Vec<u8>)| {
            let (position, row) = (position as u64, JournalRow::decode(&data[..]).ok());
            Ok((position, row.with_context(|| damaged_row(position))?))
        };
        rows.into_iter().map(decode).collect()
    }
}

fn damaged_row(position: u64) -> String {
    format!("row {position} of the journal is damaged")
}

pub(super) fn read_version(data: &[u8]) -> anyhow::Result<Version> {
    Version::decode(data).context("a record of the ledger is damaged")
}
