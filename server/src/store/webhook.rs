//! The webhook's cursor: how far events have been posted, and which server posts them.

use super::{Store, on_either};

impl Store {
    /// Claims the cursor for `server` until `until_ms`, and returns its revision. A new cursor starts at `first`.
    /// A claim that ends far in the future is from a wrong clock, and does not count.
    pub(crate) async fn claim_webhook(
        &self,
        server: i64,
        first: u64,
        now_ms: i64,
        until_ms: i64,
    ) -> sqlx::Result<Option<u64>> {
        let sql = "
            INSERT INTO webhook (id, revision, server, until_ms) VALUES (1, $1, $2, $3)
            ON CONFLICT (id) DO UPDATE SET server = $2, until_ms = $3 WHERE webhook.server = $2 OR webhook.until_ms NOT BETWEEN $4 AND $3 + ($3 - $4)
            RETURNING revision";
        let revision: Option<i64> = on_either!(&self.writer, |pool| {
            sqlx::query_scalar(sql)
                .bind(first as i64)
                .bind(server)
                .bind(until_ms)
                .bind(now_ms)
                .fetch_optional(pool)
                .await
        })?;
        Ok(revision.map(|revision| revision as u64))
    }

    /// Saves the cursor, and lets any server claim it.
    pub(crate) async fn release_webhook(&self, server: i64, revision: u64) -> sqlx::Result<()> {
        let sql = "UPDATE webhook SET revision = $1, until_ms = 0 WHERE server = $2";
        self.execute(sql, &[revision as i64, server]).await.map(drop)
    }
}
