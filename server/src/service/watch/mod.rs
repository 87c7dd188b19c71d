//! List and watch: a snapshot of the GPUs that match a filter, and then its changes.
//!
//! # Invariants
//!
//! - **No gap.** The list at revision R, with all changes after R applied, equals a new list. Both depend
//!   only on the ledger, so a filter on samples is refused.
//! - **Resumable.** Changes are read from the store, in order of revision. The server keeps nothing that a
//!   client needs, so the client can resume on any server.
//! - **Whole revisions.** A large revision is sent in several parts, and only the last part names it. A
//!   client resumes from the last revision that was named.
//! - **Fencing.** A revision is valid only within its epoch, which changes when a store is restored. A
//!   client with another epoch, or too far behind, gets `OutOfRange` and must list again.
//! - **Progress.** A part without changes says that nothing changed up to its revision. A server that cannot
//!   write cannot record stale nodes, so it ends the watch with `Unavailable` instead.
//! - **Backpressure.** More changes are read only after the client has taken the earlier ones.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use gpuinv_proto::v1::{ListRequest, ListResponse, WatchRequest, WatchResponse};
use prost::Message;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Service,
    parts::{Answer, Lane, PART_BYTES, Reads, Sink},
    unreadable,
};
use crate::{
    auth::Caller,
    error::RequestError,
    ingest::staleness,
    query::Watched,
    state::{Fleet, Ledger},
    store::{
        Change, Store,
        writer::{Urgency, Writer},
    },
};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A watcher that is this many records behind is served faster by a new list.
const MAX_LAG: usize = 50_000;
const MAX_SHORT_LAG: usize = 2_000;
/// How long a client may take to read before its old ledger is dropped.
const LEDGER_KEPT: Duration = Duration::from_secs(1);

fn list_again(why: &str) -> RequestError {
    RequestError::OutOfRange(format!("{why}; list again, and watch from that revision"))
}

impl Service {
    pub(crate) async fn list(&self, _: &Caller, request: ListRequest) -> Answer<ListResponse> {
        // The list shows the ledger alone, so stale nodes must be recorded in it first.
        if staleness::has_unrecorded_stale_node(&self.writer.fleet(), self.now_ms()) {
            self.writer.write(Urgency::Now, staleness::record_stale_nodes).await?;
        }
        self.answer(Lane::Lists, move |service, sink| async move {
            let current = service.writer.fleet();
            let (revision, epoch) = (current.ledger.revision, current.epoch);
            let fleet = Fleet::ledger_only(current.ledger.clone());
            let watched =
                Watched::new(&fleet.ledger, &request.filter).map_err(RequestError::Invalid)?;
            sink.push_items(watched.list(&fleet), |gpus| ListResponse { revision, gpus, epoch })
        })
        .await
    }

    pub(crate) async fn watch(&self, _: &Caller, request: WatchRequest) -> Answer<WatchResponse> {
        let feed = Feed {
            store: self.store.clone(),
            writer: self.writer.clone(),
            reads: self.reads.clone(),
            progress_every: PROGRESS_EVERY,
            max_lag: MAX_LAG,
        };
        feed.watch(request, self.stopping.clone()).await
    }
}

/// Where changes come from.
#[derive(Clone)]
struct Feed {
    store: Store,
    writer: Writer,
    reads: Reads,
    progress_every: Duration,
    max_lag: usize,
}

impl Feed {
    async fn watch(
        self,
        request: WatchRequest,
        stopping: CancellationToken,
    ) -> Answer<WatchResponse> {
        if self.writer.readiness.failure().is_some() {
            return Err(cannot_write());
        }
        if request.after_revision > self.writer.fleet().ledger.revision {
            // The list may come from another server, which is a moment ahead.
            self.writer.write(Urgency::Now, |_| ()).await?;
        }
        let (revision, fleet) = (request.after_revision, self.writer.fleet());
        let epoch = fleet.epoch;
        if revision > fleet.ledger.revision || ![0, epoch].contains(&request.epoch) {
            return Err(list_again(
                "that revision is not of this store, which may have been restored",
            ));
        }
        drop(fleet);
        let reads = self.reads.clone();
        let produce = move |sink| async move {
            let (filter, next_progress) = (request.filter, Instant::now());
            let mut watcher = Watcher {
                feed: self,
                sink,
                filter,
                watched: None,
                epoch,
                revision,
                ledger: None,
                next_progress,
            };
            watcher.catch_up().await?;
            watcher.send(WatchResponse { revision: watcher.revision, ..Default::default() })?;
            watcher.follow().await
        };
        reads.stream(stopping, produce).await
    }
}

fn cannot_write() -> RequestError {
    RequestError::Unavailable(
        "the server cannot write to its database, so its list may be out of date; try again"
            .to_owned(),
    )
}

fn too_far_behind() -> RequestError {
    list_again("the watch is too far behind")
}

struct Watcher {
    feed: Feed,
    sink: Sink<WatchResponse>,
    filter: String,
    /// `None` until the filter is read.
    watched: Option<Arc<Watched>>,
    epoch: u64,
    /// The last revision that was sent.
    revision: u64,
    /// The ledger at that revision. A slow client's is dropped, and later rebuilt from the store.
    ledger: Option<Ledger>,
    next_progress: Instant,
}

impl Watcher {
    async fn follow(&mut self) -> Result<(), RequestError> {
        loop {
            if timeout(LEDGER_KEPT, self.sink.drained()).await.is_err() {
                self.ledger = None;
                self.sink.drained().await;
            }
            let writer = &self.feed.writer;
            tokio::select! {
                biased;
                // Progress would claim that nothing has changed, while stale nodes cannot be recorded.
                () = writer.readiness.until(false) => return Err(cannot_write()),
                newer = writer.fleet_after(self.revision) => drop(newer?),
                () = sleep_until(self.next_progress) => {}
            }
            if self.current()?.revision > self.revision {
                self.catch_up().await?;
            }
            if Instant::now() >= self.next_progress {
                self.send(WatchResponse { revision: self.revision, ..Default::default() })?;
            }
        }
    }

    fn current(&self) -> Result<Ledger, RequestError> {
        Some(self.feed.writer.fleet())
            .filter(|fleet| fleet.epoch == self.epoch && fleet.ledger.revision >= self.revision)
            .map(|fleet| fleet.ledger.clone())
            .ok_or_else(|| list_again("the store was restored"))
    }

    /// Sends all changes up to now. A long catch-up queues with the other reads that take much memory.
    async fn catch_up(&mut self) -> Result<(), RequestError> {
        let max_lag = self.feed.max_lag;
        for (lane, lag) in [(Lane::Watches, MAX_SHORT_LAG.min(max_lag)), (Lane::Past, max_lag)] {
            let _turn = self.sink.turn(lane).await;
            let current = self.current()?;
            let changes = self.feed.store.changes(self.revision, current.revision, lag).await;
            if let Some(changes) = changes.map_err(unreadable)? {
                return self.advance(changes, current).await;
            }
            self.ledger = None;
        }
        Err(too_far_behind())
    }

    async fn advance(&mut self, changes: Vec<Change>, current: Ledger) -> Result<(), RequestError> {
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None => {
                let undone = self.feed.store.undo(&current, &changes, self.revision).await;
                undone.map_err(unreadable)?.ok_or_else(too_far_behind)?
            }
        };
        // Names in the filter resolve against the ledger, so parse it once, at the watch's first revision.
        let watched = match self.watched.clone() {
            Some(watched) => watched,
            None => Watched::new(&ledger, &self.filter).map_err(RequestError::Invalid)?.into(),
        };
        for Change { revision, versions } in changes {
            self.send_revision(revision, watched.advance(&mut ledger, revision, versions))?;
        }
        self.watched = Some(watched);
        self.revision = current.revision;
        // `current` equals the ledger that was just built, and shares its memory with the server's snapshot.
        self.ledger = Some(current);
        Ok(())
    }

    /// Only the last part names the revision. One that changes nothing in the list has no part.
    fn send_revision(
        &mut self,
        revision: u64,
        nodes: impl Iterator<Item = WatchResponse>,
    ) -> Result<(), RequestError> {
        let (mut part, mut bytes) = (WatchResponse::default(), 0);
        for WatchResponse { updated, removed, .. } in nodes {
            let updated = updated.into_iter().map(|gpu| (gpu, true));
            for (gpu, is_listed) in updated.chain(removed.into_iter().map(|gpu| (gpu, false))) {
                if bytes >= PART_BYTES {
                    self.send(std::mem::take(&mut part))?;
                    bytes = 0;
                }
                bytes += gpu.encoded_len();
                if is_listed { part.updated.push(gpu) } else { part.removed.push(gpu) }
            }
        }
        if bytes == 0 { Ok(()) } else { self.send(WatchResponse { revision, ..part }) }
    }

    fn send(&mut self, part: WatchResponse) -> Result<(), RequestError> {
        self.next_progress = Instant::now() + self.feed.progress_every;
        self.sink.push(part)
    }
}
