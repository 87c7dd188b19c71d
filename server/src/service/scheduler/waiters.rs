//! Keeps the queue of requests that wait for GPUs, and tells each when its turn has come.
//!
//! A waiter is an open call, and only its own AcquireLease gives it a lease, so one that has gone holds
//! none. One task assesses the whole queue on a snapshot. Servers that share a store publish their
//! waiters there, each with what it reserves.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use gpuinv_proto::v1::{AcquireLeaseRequest, WaitForLeaseResponse};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::debug;

use super::{CANNOT_TELL, acquire::Choices, blocking};
use crate::{
    error::RequestError,
    ops::leases::{
        self, have_one_key,
        queue::{self, WaitStatus, Waiter},
    },
    service::{Service, parts::Parts},
    state::Draft,
};

/// A waiter that does not take its turn within this time leaves the queue.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
/// After an outage, waiters come back in any order. None is served until all have had this long.
const RETURN_TIME: Duration = Duration::from_secs(2);
/// New samples and missed ticks make no revision, so the queue is also assessed this often.
const ASSESS_EVERY: Duration = Duration::from_secs(1);
/// The pause after an assessment is this many times as long, which keeps it to 5% of a core.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// Well within the time for which other servers trust a published queue.
const MAX_PAUSE: Duration = Duration::from_secs(2);
const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(in crate::service) struct Waiters(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub choices: Choices,
    /// Names this server's row in the store.
    server: i64,
    state: Mutex<State>,
    changed: Notify,
}

impl Default for Shared {
    fn default() -> Self {
        let (choices, state, changed) = Default::default();
        Self { choices, server: fastrand::i64(..), state, changed }
    }
}

#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    /// The task that assesses runs only while there are waiters.
    has_task: bool,
}

/// Dropping it ends the waiter's call.
struct Entry {
    waiter: Waiter,
    earliest_turn: Instant,
    turn_began: Option<Instant>,
    news: watch::Sender<Option<Result<WaitForLeaseResponse, RequestError>>>,
}

/// Takes a waiter out of the queue when its call ends.
struct Leave(Waiters, Arc<AcquireLeaseRequest>);

impl Drop for Leave {
    fn drop(&mut self) {
        self.0.remove_where(|request| Arc::ptr_eq(request, &self.1));
    }
}

impl Waiters {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn local(&self) -> Vec<Waiter> {
        self.state().entries.iter().map(|entry| entry.waiter.clone()).collect()
    }

    /// Ends the wait that has this request's key, if there is one.
    pub(super) fn remove(&self, request: &AcquireLeaseRequest) {
        self.remove_where(|other| have_one_key(other, request));
    }

    fn remove_where(&self, is_meant: impl Fn(&Arc<AcquireLeaseRequest>) -> bool) {
        if self.state().entries.extract_if(.., |it| is_meant(&it.waiter.request)).count() > 0 {
            self.0.changed.notify_one();
        }
    }
}

impl State {
    fn position(&self, waiter: &Waiter) -> Option<usize> {
        self.entries.iter().position(|entry| Arc::ptr_eq(&entry.waiter.request, &waiter.request))
    }

    fn end(&mut self, at: usize, error: RequestError) {
        self.entries.remove(at).news.send_replace(Some(Err(error)));
    }

    fn update(&mut self, waiter: &Waiter, status: Result<WaitStatus, RequestError>) {
        let (Some(at), now) = (self.position(waiter), Instant::now()) else { return };
        let entry = &mut self.entries[at];
        match status {
            Ok(status) => entry.waiter.status = status,
            Err(error) => return self.end(at, error),
        }
        let is_ready = entry.waiter.status.reason.is_none() && now >= entry.earliest_turn;
        entry.turn_began = is_ready.then(|| entry.turn_began.unwrap_or(now));
        if entry.turn_began.is_some_and(|began| now >= began + TURN_TIMEOUT) {
            self.end(
                at,
                RequestError::Aborted(
                    "its turn came, and no lease was acquired; wait again".to_owned(),
                ),
            );
        }
    }

    fn tell(&self, waiter: &Waiter) {
        let Some(at) = self.position(waiter) else { return };
        let Entry { waiter, turn_began, news, .. } = &self.entries[at];
        let response = WaitForLeaseResponse {
            ready: turn_began.is_some(),
            since_ms: waiter.since_ms,
            reason: waiter.status.reason.clone().unwrap_or_default(),
        };
        if response.ready || !matches!(&*news.borrow(), Some(Ok(last)) if *last == response) {
            news.send_replace(Some(Ok(response)));
        }
    }
}

pub(super) fn wait(
    service: &Service,
    request: AcquireLeaseRequest,
    since_ms: Option<i64>,
) -> Result<Parts<WaitForLeaseResponse>, RequestError> {
    leases::check(&request)?;
    if request.idempotency_key.is_empty() {
        return Err(RequestError::Invalid(
            "a request that waits needs an idempotency_key".to_owned(),
        ));
    }
    let (request, (news, receiver)) = (Arc::new(request), watch::channel(None));
    let mut state = service.waiters.state();
    // The server may not have noticed yet that an earlier call broke off.
    if let Some(at) = state.entries.iter().position(|it| have_one_key(&it.waiter.request, &request))
    {
        state.end(at, RequestError::Conflict("another call now waits with this key".to_owned()));
    }
    // A newcomer is last, even if the clock has gone back.
    let last_ms =
        state.entries.iter().map(|it| it.waiter.since_ms + 1).fold(service.now_ms(), i64::max);
    let waiter = Waiter {
        request: Arc::clone(&request),
        since_ms: since_ms.unwrap_or(i64::MAX).clamp(0, last_ms),
        is_remote: false,
        status: WaitStatus::default(),
    };
    let earliest_turn = Instant::now() + since_ms.map_or(Duration::ZERO, |_| RETURN_TIME);
    state.entries.push(Entry { waiter, earliest_turn, turn_began: None, news });
    if !std::mem::replace(&mut state.has_task, true) {
        tokio::spawn(
            service.stopping.clone().run_until_cancelled_owned(serve_queue(service.clone())),
        );
    }
    drop(state);
    service.waiters.0.changed.notify_one();

    let call = (receiver, service.clone(), Leave(service.waiters.clone(), request));
    let responses = stream::try_unfold(call, |(mut receiver, service, leave)| async move {
        let changed = tokio::select! {
            changed = receiver.changed() => changed,
            () = service.stopping.cancelled() => return Err(RequestError::Unavailable("the server is stopping".to_owned())),
            // The waiter keeps its place when it calls again, perhaps on another server.
            () = service.writer.readiness.until(false) => return Err(RequestError::Unavailable(CANNOT_TELL.to_owned())),
        };
        let news = changed.ok().and_then(|()| receiver.borrow_and_update().clone());
        Ok(news.transpose()?.map(|response| (response, (receiver, service, leave))))
    });
    Ok(responses.boxed())
}

impl Service {
    /// The waiters of all servers, in order.
    pub(super) async fn queue(&self) -> Vec<Waiter> {
        let remote = self.ask_store(self.store.other_waiters(self.waiters.0.server)).await;
        queue::merge(self.waiters.local(), remote)
    }

    /// Without its database a server grants nothing, so the order among servers can wait.
    async fn ask_store<T: Default>(&self, call: impl Future<Output = anyhow::Result<T>>) -> T {
        if !self.store.is_shared() || self.writer.statistics.database_is_down.load(Relaxed) {
            return T::default();
        }
        let answer = timeout(DATABASE_TIMEOUT, call).await.unwrap_or_else(|late| Err(late.into()));
        answer.inspect_err(|error| debug!("cannot share the queue: {error:#}")).unwrap_or_default()
    }
}

async fn serve_queue(service: Service) {
    let waiters = &service.waiters;
    loop {
        let queue = Arc::new(service.queue().await);
        let (fleet, now_ms, start) = (service.writer.fleet(), service.now_ms(), Instant::now());
        let (revision, assessed) = (fleet.ledger.revision, Arc::clone(&queue));
        let outlooks =
            blocking(move || queue::assess(&Draft::new(&fleet, now_ms), &assessed)).await;
        let pause = (start.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
        for (waiter, status) in queue.iter().zip(outlooks.unwrap_or_default()) {
            waiters.state().update(waiter, status);
        }
        // All servers know of a waiter before it is told that it has a place.
        let published = queue::merge(waiters.local(), Vec::new());
        service.ask_store(service.store.publish_waiters(waiters.0.server, &published)).await;
        {
            let mut state = waiters.state();
            queue.iter().for_each(|waiter| state.tell(waiter));
            if published.is_empty() && state.entries.is_empty() {
                state.has_task = false;
                return;
            }
        }
        sleep(pause).await;
        tokio::select! {
            () = waiters.0.changed.notified() => {}
            _ = service.writer.fleet_after(revision) => {}
            () = sleep_until(start + ASSESS_EVERY) => {}
        }
    }
}
