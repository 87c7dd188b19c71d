//! Fencing after a restore or a failover: a store that has lost commits begins a new epoch of revisions.

use gpuinv_model::time::now_ms;

use super::{Head, Store, on_either, transaction::Transaction};
use crate::state::Fleet;

/// A lease's revision is a fencing token, so the new epoch must begin above all lost revisions. No store
/// makes a revision each millisecond for long, so this skips one for each millisecond since the last change.
const BEGIN_EPOCH: &str = "
    UPDATE head SET epoch = $1, revision = revision + COALESCE((
        SELECT $2 - min(since_ms) FROM records
        WHERE since_revision = (SELECT max(since_revision) FROM records) AND since_ms < $2), 0)";

/// Identifies a server's last commit. Every snapshot that the server has shown is as of one of its own commits, so
/// a store that has the last has them all, whatever other servers have written since.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    server: i64,
    commits: i64,
}

impl Receipt {
    /// For a server that has committed nothing yet.
    pub(crate) fn new() -> Self {
        Self { server: fastrand::i64(..), commits: 0 }
    }
}

impl Store {
    /// For a store that was restored by other means than [`restore`](super::restore).
    pub(crate) async fn begin_epoch(&self) -> sqlx::Result<()> {
        let mut transaction = self.lock().await?;
        transaction.begin_epoch().await?;
        transaction.finish().await
    }
}

impl Transaction {
    /// Whether the store lacks a commit of this server, as after a failover to a copy that lagged.
    pub(super) async fn has_lost(&mut self, receipt: Receipt, known: &Fleet) -> sqlx::Result<bool> {
        let sql = "SELECT commits FROM servers WHERE id = $1";
        let commits: Option<i64> = on_either!(&mut self.inner, |tx| {
            sqlx::query_scalar(sql).bind(receipt.server).fetch_optional(&mut **tx).await
        })?;
        Ok(self.head.epoch == known.epoch && commits.unwrap_or(0) < receipt.commits)
    }

    /// Records this commit in the store, and returns its receipt.
    pub(crate) async fn sign(&mut self, last: Receipt) -> sqlx::Result<Receipt> {
        let receipt = Receipt { commits: last.commits + 1, ..last };
        let sql = "
            INSERT INTO servers (id, commits, steady_ms) VALUES ($1, $2, $3)
            ON CONFLICT (id) DO UPDATE SET commits = $2, steady_ms = $3";
        on_either!(&mut self.inner, |tx| {
            let sign = sqlx::query(sql).bind(receipt.server).bind(receipt.commits);
            sign.bind(self.time.steady_ms).execute(&mut **tx).await?;
        });
        Ok(receipt)
    }

    /// Begins an epoch whose revisions are above `known`'s.
    pub(super) async fn begin_epoch_after(&mut self, known: &Fleet) -> sqlx::Result<()> {
        let sql = "UPDATE head SET revision = $1 + 1 WHERE revision <= $1";
        on_either!(&mut self.inner, |tx| {
            sqlx::query(sql).bind(known.ledger.revision as i64).execute(&mut **tx).await?;
        });
        self.begin_epoch().await
    }

    pub(super) async fn begin_epoch(&mut self) -> sqlx::Result<()> {
        on_either!(&mut self.inner, |tx| {
            let begin = sqlx::query(BEGIN_EPOCH).bind(fastrand::i64(1..)).bind(now_ms());
            begin.execute(&mut **tx).await?;
            // This also stops a watcher that gives no epoch.
            let sql =
                "UPDATE head SET pruned_revision = revision RETURNING epoch, revision, position";
            self.head = Head::from_row(sqlx::query_as(sql).fetch_one(&mut **tx).await?);
        });
        Ok(())
    }
}
