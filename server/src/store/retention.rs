//! Deleting what is no longer kept.

use std::time::Duration;

use clap::Args;
use gpuinv_model::time::{DAY, HOUR, millis, parse_retention};
use gpuinv_proto::v1::EventKind;

use super::Store;

/// How long ended stale, busy and lease records are kept. The rest of the ledger is kept for ever.
pub(super) const TRANSIENT_KEPT: i64 = 30 * DAY;
/// One round deletes at most this span of time from each table, so that a shortened retention stalls no agent.
const MAX_AT_ONCE: i64 = HOUR;

#[derive(Args, Clone, Copy)]
pub(crate) struct Retention {
    /// How long each sample is kept
    #[arg(long, env = "GPUINV_KEEP_SAMPLES", value_name = "DURATION", default_value = "14d", value_parser = parse_retention)]
    pub keep_samples: Duration,
    /// How long jobs, and hourly and daily rollups, are kept
    #[arg(long, env = "GPUINV_KEEP_ROLLUPS", value_name = "DURATION", default_value = "400d", value_parser = parse_retention)]
    pub keep_rollups: Duration,
}

impl Store {
    /// Returns whether it deleted anything, in which case there may be more.
    pub(crate) async fn delete_expired(
        &self,
        retention: Retention,
        now_ms: i64,
    ) -> sqlx::Result<bool> {
        let [samples_ms, rollups_ms] = [retention.keep_samples, retention.keep_rollups]
            .map(|kept| now_ms.saturating_sub(millis(kept)));
        let mut deleted = 0;
        let sql = "DELETE FROM blocks WHERE first_ms < $1 AND first_ms < (SELECT min(first_ms) FROM blocks) + $2";
        deleted += self.execute(sql, &[samples_ms.saturating_sub(HOUR), MAX_AT_ONCE]).await?;
        for sql in [
            "DELETE FROM rollups WHERE span_ms = $2 AND start_ms < $1 AND start_ms = (SELECT min(start_ms) FROM rollups WHERE span_ms = $2)",
            "DELETE FROM usage WHERE span_ms = $2 AND start_ms < $1 AND start_ms = (SELECT min(start_ms) FROM usage WHERE span_ms = $2)",
            "DELETE FROM shares WHERE span_ms = $2 AND start_ms < $1 AND start_ms = (SELECT min(start_ms) FROM shares WHERE span_ms = $2)",
        ] {
            for span_ms in [HOUR, DAY] {
                deleted +=
                    self.execute(sql, &[rollups_ms.saturating_sub(span_ms), span_ms]).await?;
            }
        }
        let sql = "DELETE FROM jobs WHERE last_ms < $1 AND last_ms < (SELECT min(last_ms) FROM jobs) + $2";
        deleted += self.execute(sql, &[rollups_ms, MAX_AT_ONCE]).await?;
        self.prune_ledger(now_ms - TRANSIENT_KEPT).await?;
        let gone = "DELETE FROM servers WHERE steady_ms < (SELECT steady_ms FROM head) - $1";
        self.execute(gone, &[TRANSIENT_KEPT]).await?;
        Ok(deleted > 0)
    }

    async fn prune_ledger(&self, before_ms: i64) -> sqlx::Result<()> {
        // Raise `pruned_revision` before deleting, so that a watcher that needs these rows is told to list again.
        let mark = "
            UPDATE head SET pruned_revision = (SELECT max(until_revision) FROM records WHERE fleeting AND until_ms < $1)
            WHERE pruned_revision < (SELECT max(until_revision) FROM records WHERE fleeting AND until_ms < $1)";
        self.execute(mark, &[before_ms]).await?;
        let records = "DELETE FROM records WHERE fleeting AND until_ms < $1 AND until_revision <= (SELECT pruned_revision FROM head)";
        self.execute(records, &[before_ms]).await?;
        for kind in [
            EventKind::NodeStale,
            EventKind::NodeFresh,
            EventKind::LeaseAcquired,
            EventKind::LeaseEnded,
        ] {
            self.execute(
                "DELETE FROM events WHERE kind = $1 AND time_ms < $2",
                &[kind as i64, before_ms],
            )
            .await?;
        }
        Ok(())
    }

    /// Deletes the journal's rows before `position`, unless the store has been restored since `epoch`.
    pub(crate) async fn trim_journal(&self, epoch: u64, position: u64) -> sqlx::Result<()> {
        let sql = "
            DELETE FROM journal WHERE position < $2
                AND EXISTS (SELECT 1 FROM head WHERE epoch = $1 AND head.position + 1 >= $2)";
        self.execute(sql, &[epoch as i64, position as i64]).await.map(drop)
    }
}
