//! Streams the changes of a list. Each is read from the store, so a watcher can resume on any server.

#[cfg(test)]
mod tests;

use std::time::Duration;

use gpuinv_proto::v1::{ListRequest, ListResponse, WatchRequest, WatchResponse};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    Api,
    parts::{self, Answer, Sink},
    unreadable,
};
use crate::{
    fleet::{Ledger, presence},
    query::Watched,
    store::{Change, Store},
    writer::{Pace, Writer},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A watcher that is this many records behind is quicker off with a new list.
const LONGEST_LAG: usize = 50_000;

fn list_again(why: &str) -> Status {
    Status::out_of_range(format!("{why}; list again, and watch from that revision"))
}

pub(super) async fn list(api: &Api, request: ListRequest) -> Answer<ListResponse> {
    // The list shows the ledger alone, which must not take a silent node for available.
    if presence::has_unrecorded_silence(&api.writer.fleet(), api.now_ms()) {
        api.writer.write(Pace::Now, presence::notice_silences).await?;
    }
    let fleet = api.writer.fleet();
    parts::computed(move || {
        let watched =
            Watched::new(&fleet.ledger, &request.filter).map_err(Status::invalid_argument)?;
        let (revision, epoch) = (fleet.ledger.revision, fleet.epoch);
        Ok(parts::grouped(watched.list(&fleet.ledger), |gpus| ListResponse {
            revision,
            gpus,
            epoch,
        }))
    })
    .await
}

pub(super) async fn start(api: &Api, request: WatchRequest) -> Answer<WatchResponse> {
    let feed = Feed {
        store: api.store.clone(),
        writer: api.writer.clone(),
        progress_every: PROGRESS_EVERY,
        longest_lag: LONGEST_LAG,
    };
    feed.watch(request, api.stopping.clone()).await
}

/// Where changes come from.
#[derive(Clone)]
struct Feed {
    store: Store,
    writer: Writer,
    progress_every: Duration,
    longest_lag: usize,
}

impl Feed {
    async fn watch(
        self,
        request: WatchRequest,
        stopping: CancellationToken,
    ) -> Answer<WatchResponse> {
        if self.writer.readiness.trouble().is_some() {
            return Err(cannot_write());
        }
        if request.after_revision > self.writer.fleet().ledger.revision {
            // The list may come from another server, which is a moment ahead.
            self.writer.write(Pace::Now, |_| ()).await?;
        }
        let fleet = self.writer.fleet();
        let (current, epoch) = (fleet.ledger.clone(), fleet.epoch);
        if request.after_revision > current.revision || ![0, epoch].contains(&request.epoch) {
            return Err(list_again(
                "that revision is not of this store, which may have been restored",
            ));
        }
        let missed = self.changes(request.after_revision, &current).await?;
        let ledger =
            self.store.undo(&current, &missed, request.after_revision).await.map_err(unreadable)?;
        let ledger = ledger.ok_or_else(too_far_behind)?;
        // What a label's name means depends on the labels that there are, so it is read as the list read it.
        let watched = Watched::new(&ledger, &request.filter).map_err(Status::invalid_argument)?;
        Ok(parts::produced(stopping, move |sink| async move {
            let next_progress = Instant::now() + self.progress_every;
            let mut watcher = Watcher { feed: self, sink, watched, ledger, next_progress };
            watcher.advance(missed, current).await?;
            watcher.mark_progress().await?;
            watcher.follow(epoch).await
        }))
    }

    async fn changes(&self, after: u64, current: &Ledger) -> Result<Vec<Change>, Status> {
        let changes = self.store.changes(after, current.revision, self.longest_lag).await;
        changes.map_err(unreadable)?.ok_or_else(too_far_behind)
    }
}

fn cannot_write() -> Status {
    Status::unavailable(
        "the server cannot write to its database, so its list may be out of date; try again",
    )
}

fn too_far_behind() -> Status {
    list_again("the watch is too far behind")
}

struct Watcher {
    feed: Feed,
    sink: Sink<WatchResponse>,
    watched: Watched,
    /// As the client has it.
    ledger: Ledger,
    next_progress: Instant,
}

impl Watcher {
    async fn follow(&mut self, epoch: u64) -> Result<(), Status> {
        loop {
            let revision = self.ledger.revision;
            let newer = tokio::select! {
                biased;
                // Progress would claim that nothing has changed, while no silence can be recorded.
                () = self.feed.writer.readiness.until(false) => return Err(cannot_write()),
                newer = timeout_at(self.next_progress, self.feed.writer.fleet_after(revision)) => newer,
            };
            // Only the ledger is kept, so that a slow client holds no samples in memory.
            let current = Some(newer.unwrap_or_else(|_| Ok(self.feed.writer.fleet()))?)
                .filter(|fleet| fleet.epoch == epoch && fleet.ledger.revision >= revision)
                .map(|fleet| fleet.ledger.clone())
                .ok_or_else(|| list_again("the store was restored"))?;
            if current.revision > revision {
                let changes = self.feed.changes(revision, &current).await?;
                self.advance(changes, current).await?;
            }
            if Instant::now() >= self.next_progress {
                self.mark_progress().await?;
            }
        }
    }

    async fn advance(&mut self, changes: Vec<Change>, current: Ledger) -> Result<(), Status> {
        for Change { revision, versions } in changes {
            let response = self.watched.advance(&mut self.ledger, revision, versions);
            if !response.updated.is_empty() || !response.removed.is_empty() {
                self.send(response).await?;
            }
            tokio::task::coop::consume_budget().await;
        }
        // It is equal to the one just made, and shares its memory with the server's own.
        self.ledger = current;
        Ok(())
    }

    async fn mark_progress(&mut self) -> Result<(), Status> {
        self.send(WatchResponse { revision: self.ledger.revision, ..WatchResponse::default() })
            .await
    }

    async fn send(
        &mut self,
        WatchResponse { revision, updated, removed }: WatchResponse,
    ) -> Result<(), Status> {
        let mut parts = parts::grouped(updated, |updated| WatchResponse {
            updated,
            ..WatchResponse::default()
        });
        let mut removals = parts::grouped(removed, |removed| removed).into_iter();
        parts
            .last_mut()
            .into_iter()
            .for_each(|last| last.removed = removals.next().unwrap_or_default());
        parts.extend(removals.map(|removed| WatchResponse { removed, ..WatchResponse::default() }));
        parts.last_mut().into_iter().for_each(|last| last.revision = revision);
        self.next_progress = Instant::now() + self.feed.progress_every;
        self.sink.send_all(parts).await
    }
}
