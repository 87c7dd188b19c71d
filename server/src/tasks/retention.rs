//! The background job that trims the journal, and deletes what is no longer kept.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::store::{
    Retention, Store,
    writer::{Urgency, Writer},
};

const PAUSE: Duration = Duration::from_secs(60);
const PAUSE_IF_MORE: Duration = Duration::from_secs(1);
/// Ends a round whose database connection has stopped answering.
const ROUND_TIMEOUT: Duration = Duration::from_secs(60);

/// A failure is logged and tried again. The server stays ready, since it can still write.
pub(crate) async fn run(store: Store, writer: Writer, retention: Retention) {
    loop {
        let has_more = timeout(ROUND_TIMEOUT, round(&store, &writer, retention)).await;
        let has_more = has_more.unwrap_or_else(|late| Err(late.into())).unwrap_or_else(|error| {
            warn!("cannot delete old data: {}; it will be tried again", error.root_cause());
            false
        });
        sleep(if has_more { PAUSE_IF_MORE } else { PAUSE }).await;
    }
}

async fn round(store: &Store, writer: &Writer, retention: Retention) -> anyhow::Result<bool> {
    // A commit makes sure that the snapshot is of this database, and not of one that has failed over.
    if writer.write(Urgency::Grouped, |_| ()).await.is_ok() {
        let fleet = writer.fleet();
        store.trim_journal(fleet.epoch, fleet.live.oldest_needed_position()).await?;
    }
    // Delete even if the commit failed, since that may free disk space.
    let Some(moment) = writer.clock.moment() else { return Ok(false) };
    Ok(store.delete_expired(retention, moment.proven_ms).await?)
}
