//! Whether a write would work. The writer keeps this current, since it commits at least once a second.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use gpuinv_terminal::escape;
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use super::statistics::Statistics;
use crate::clock::{Clock, MIN_STALL};

pub(super) const NO_ANSWER: &str = "it does not answer";

#[derive(Clone)]
pub(crate) struct Readiness {
    failure: watch::Sender<Option<WriteFailure>>,
    clock: Clock,
    statistics: Arc<Statistics>,
}

/// Why the server cannot write.
#[derive(Clone)]
pub(crate) struct WriteFailure {
    pub cause: String,
    pub since_ms: i64,
    /// False while a write is only slow.
    failed: bool,
}

impl Readiness {
    pub(crate) fn new(clock: Clock, statistics: Arc<Statistics>) -> Self {
        Self { failure: watch::Sender::new(None), clock, statistics }
    }

    pub(crate) fn failure(&self) -> Option<WriteFailure> {
        self.failure.borrow().clone()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.borrow().as_ref().is_some_and(|failure| failure.failed)
    }

    /// Resolves once the server is ready, or once it is not.
    pub(crate) async fn until(&self, ready: bool) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.failure.subscribe().wait_for(|failure| failure.is_none() == ready).await;
    }

    pub(super) fn set_ready(&self) {
        if self.failure.send_if_modified(|failure| failure.take().is_some()) {
            self.statistics.database_is_down.store(false, Relaxed);
            info!("the server can write to its database again");
        }
    }

    pub(super) fn set_failed(&self, cause: &str) {
        self.set_failure(cause, true);
    }

    /// The server is not ready while `write` stalls.
    pub(super) async fn watch_for_stall<T>(&self, write: impl Future<Output = T>) -> T {
        let mut write = pin!(write);
        if let Ok(done) = timeout(Duration::from_millis(MIN_STALL.unsigned_abs()), &mut write).await
        {
            return done;
        }
        if self.failure().is_none() {
            self.set_failure(NO_ANSWER, false);
        }
        write.await
    }

    fn set_failure(&self, cause: &str, failed: bool) {
        let old = self.failure();
        if old.as_ref().is_none_or(|old| old.cause != cause) {
            warn!(
                "the server cannot write to its database: {}; agents keep their data until it can",
                escape(cause)
            );
        }
        let since_ms = old.map_or_else(|| self.clock.now_ms(), |old| old.since_ms);
        self.statistics.database_is_down.store(true, Relaxed);
        self.failure.send_replace(Some(WriteFailure { cause: cause.to_owned(), since_ms, failed }));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_stalled_write_makes_the_server_unready_and_it_has_not_failed_yet() {
        let readiness = Readiness::new(Clock::default(), Arc::default());
        let write = |length_ms: i64| sleep(Duration::from_millis(length_ms.unsigned_abs()));
        readiness.watch_for_stall(write(MIN_STALL - 1)).await;
        assert!(readiness.failure().is_none());
        readiness.watch_for_stall(write(MIN_STALL + 1)).await;
        assert_eq!(readiness.failure().unwrap().cause, NO_ANSWER);
        assert!(!readiness.has_failed());
    }
}
