//! A limit on open calls, which clients that have stopped reading cannot use up.
//!
//! HTTP never polls an answer whose client does not read, so only closing its connection frees it. That is
//! done only under pressure: piping an answer into a pager is fair.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

/// Each stalled answer holds its buffers. Beyond this many, those stalled for `SHORT_STALL` are closed.
const MAX_STALLED: usize = 256;
const SHORT_STALL: Duration = Duration::from_secs(1);
/// An answer that has stalled for this long is closed when a new call needs its permit.
const LONG_STALL: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct CallLimit {
    free: Arc<Semaphore>,
    max: usize,
    what: &'static str,
    stalls: Mutex<Stalls>,
}

#[derive(Default)]
struct Stalls {
    last_id: u64,
    /// When each stall began, and the token that closes its connection. The oldest is first.
    open: BTreeMap<u64, (Instant, CancellationToken)>,
}

pub(crate) struct CallPermit {
    limit: Arc<CallLimit>,
    close: CancellationToken,
    stall: Option<u64>,
    _permit: OwnedSemaphorePermit,
}

impl CallLimit {
    pub(crate) fn new(max: usize, what: &'static str) -> Arc<Self> {
        Arc::new(Self { free: Semaphore::new(max).into(), max, what, stalls: Mutex::default() })
    }

    fn stalls(&self) -> MutexGuard<'_, Stalls> {
        self.stalls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `close` closes the caller's connection.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        close: &CancellationToken,
        now: Instant,
    ) -> Result<CallPermit, Status> {
        let mut permit = Arc::clone(&self.free).try_acquire_owned().ok();
        if permit.is_none() && self.stalls().close_oldest(LONG_STALL, now) {
            let freed = timeout(CLOSE_TIMEOUT, Arc::clone(&self.free).acquire_owned()).await;
            permit = freed.ok().and_then(Result::ok);
        }
        let Self { max, what, .. } = **self;
        let _permit = permit.ok_or_else(|| {
            Status::unavailable(format!(
                "this server has {max} open {what}, which is its limit; try again later"
            ))
        })?;
        Ok(CallPermit { limit: Arc::clone(self), close: close.clone(), stall: None, _permit })
    }
}

impl Stalls {
    fn close_oldest(&mut self, min_age: Duration, now: Instant) -> bool {
        let oldest = self.open.first_entry().filter(|oldest| now >= oldest.get().0 + min_age);
        oldest.map(|oldest| oldest.remove().1.cancel()).is_some()
    }
}

impl CallPermit {
    /// The answer has handed over some data, and is stalled until it is asked for more.
    pub(crate) fn begin_stall(&mut self, now: Instant) {
        let mut stalls = self.limit.stalls();
        while stalls.open.len() >= MAX_STALLED && stalls.close_oldest(SHORT_STALL, now) {}
        let id = stalls.last_id + 1;
        stalls.last_id = id;
        stalls.open.insert(id, (now, self.close.clone()));
        self.stall = Some(id);
    }

    pub(crate) fn end_stall(&mut self) {
        if let Some(id) = self.stall.take() {
            self.limit.stalls().open.remove(&id);
        }
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        self.end_stall();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn stalled(limit: &Arc<CallLimit>, now: Instant) -> CallPermit {
        let mut call = limit.acquire(&CancellationToken::new(), now).await.unwrap();
        call.begin_stall(now);
        call
    }

    #[tokio::test]
    async fn a_long_stalled_answer_gives_its_place_to_a_newcomer() {
        let (limit, now, close) = (CallLimit::new(2, "calls"), Instant::now(), Default::default());
        let (mut reading, stopped) = (stalled(&limit, now).await, stalled(&limit, now).await);
        reading.end_stall();
        assert!(limit.acquire(&close, now + SHORT_STALL).await.is_err());
        let connection = async move {
            stopped.close.cancelled().await;
            drop(stopped);
        };
        assert!(tokio::join!(limit.acquire(&close, now + LONG_STALL), connection).0.is_ok());
        assert!(!reading.close.is_cancelled());
    }

    #[tokio::test]
    async fn stalled_answers_are_closed_only_beyond_their_limit() {
        let (limit, now, mut all) = (CallLimit::new(1024, "calls"), Instant::now(), Vec::new());
        for number in 0..MAX_STALLED as u32 + 2 {
            all.push(stalled(&limit, now + LONG_STALL * number).await);
        }
        let closed = (0..all.len()).filter(|&at| all[at].close.is_cancelled());
        assert_eq!(Vec::from_iter(closed), [0, 1]);
    }
}
