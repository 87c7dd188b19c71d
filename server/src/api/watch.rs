//! Streams the changes of a list. Each is read from the store, so a watcher can resume on any server.

use std::time::Duration;

use gpuinv_proto::v1::{WatchRequest, WatchResponse};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::{
    Api,
    parts::{self, Answer, Sink},
    unreadable,
};
use crate::{fleet::Ledger, query::Watched, store::Change, writer::Pace};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A watcher that is this many records behind is quicker off with a new list.
const LONGEST_LAG: usize = 50_000;

fn list_again(why: &str) -> Status {
    Status::out_of_range(format!("{why}; list again, and watch from that revision"))
}

pub(super) async fn start(api: &Api, request: WatchRequest) -> Answer<WatchResponse> {
    let api = api.clone();
    if request.revision > api.writer.fleet().ledger.revision {
        // The list may come from another server, which is a moment ahead.
        api.writer.write(Pace::Now, |_| ()).await?;
    }
    let fleet = api.writer.fleet();
    if request.revision > fleet.ledger.revision || ![0, fleet.epoch].contains(&request.epoch) {
        return Err(list_again("that revision is not of this store, which may have been restored"));
    }
    let watched = Watched::new(&fleet.ledger, &request.filter).map_err(Status::invalid_argument)?;
    let missed = changes(&api, request.revision, &fleet.ledger).await?;
    let ledger =
        api.store.undo(&fleet.ledger, &missed, request.revision).await.map_err(unreadable)?;
    let (current, epoch) = (fleet.ledger.clone(), fleet.epoch);
    Ok(parts::produced(api.stopping.clone(), move |sink| async move {
        let mut watcher = Watcher { sink, watched, ledger, next_progress: Instant::now() };
        watcher.advance(missed, current).await?;
        loop {
            let Ok(fleet) =
                timeout_at(watcher.next_progress, api.writer.fleet_after(watcher.ledger.revision))
                    .await
            else {
                watcher
                    .send(WatchResponse {
                        revision: watcher.ledger.revision,
                        ..WatchResponse::default()
                    })
                    .await?;
                continue;
            };
            let fleet = Some(fleet?)
                .filter(|fleet| fleet.epoch == epoch)
                .ok_or_else(|| list_again("the store was restored"))?;
            let changes = changes(&api, watcher.ledger.revision, &fleet.ledger).await?;
            watcher.advance(changes, { fleet }.ledger.clone()).await?;
        }
    }))
}

async fn changes(api: &Api, after: u64, current: &Ledger) -> Result<Vec<Change>, Status> {
    let changes =
        api.store.changes(after, current.revision, LONGEST_LAG).await.map_err(unreadable)?;
    changes.ok_or_else(|| list_again("the watch is too far behind"))
}

struct Watcher {
    sink: Sink<WatchResponse>,
    watched: Watched,
    /// As the client has it.
    ledger: Ledger,
    next_progress: Instant,
}

impl Watcher {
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
        if Instant::now() >= self.next_progress {
            self.send(WatchResponse { revision: self.ledger.revision, ..WatchResponse::default() })
                .await?;
        }
        Ok(())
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
        self.next_progress = Instant::now() + PROGRESS_EVERY;
        self.sink.send_all(parts).await
    }
}
