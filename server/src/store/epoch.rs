//! Begins a new line of revisions in a store that has been put back to an earlier state.

use gpuinv_model::time::now_ms;

use super::{Store, on_either, transaction::Transaction};

/// A lease fences by its revision, so the new line must begin above wherever the lost one got to. No
/// store makes a revision each millisecond for long, so that is one for each since the last change.
const BEGIN_EPOCH: &str = "
    UPDATE head SET epoch = $1, revision = revision + COALESCE((
        SELECT $2 - min(since_ms) FROM records
        WHERE since_revision = (SELECT max(since_revision) FROM records) AND since_ms < $2), 0)";

impl Store {
    /// For a store that was put back by other means than [`restore`](super::restore).
    pub(crate) async fn begin_epoch(&self) -> sqlx::Result<()> {
        let mut transaction = self.lock().await?;
        transaction.begin_epoch().await?;
        transaction.finish().await
    }
}

impl Transaction {
    pub(super) async fn begin_epoch(&mut self) -> sqlx::Result<()> {
        on_either!(&mut self.inner, |tx| {
            let begin = sqlx::query(BEGIN_EPOCH).bind(fastrand::i64(1..)).bind(now_ms());
            begin.execute(&mut **tx).await?;
            // This also stops a watcher that gives no epoch.
            sqlx::query("UPDATE head SET pruned_revision = revision").execute(&mut **tx).await?;
        });
        Ok(())
    }
}
