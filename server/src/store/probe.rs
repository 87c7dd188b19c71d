//! Proves that a store has room to write.

use super::{Store, on_either};

/// A full disk can still take a small write, into room that a log already has.
const PROBE_BYTES: usize = 1 << 20;

impl Store {
    pub(super) async fn probe_room(&self) -> sqlx::Result<()> {
        // Random, since PostgreSQL would compress a pattern.
        let mut data = vec![0; PROBE_BYTES];
        fastrand::fill(&mut data);
        let mut transaction = self.lock().await?;
        on_either!(&mut transaction.inner, |tx| {
            sqlx::query("DELETE FROM write_probe").execute(&mut **tx).await?;
            sqlx::query("INSERT INTO write_probe VALUES ($1)")
                .bind(data)
                .execute(&mut **tx)
                .await?;
        });
        transaction.finish().await?;
        self.execute("DELETE FROM write_probe", &[]).await.map(drop)
    }
}
