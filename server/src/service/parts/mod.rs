//! Streams answers in parts, within one bound on memory for all readers.
//!
//! An answer is made in turns. A turn queues for a [`Lane`], runs on a worker thread, and never waits for
//! the client: parts that the client has not taken go into its [`Backlog`]. So only the few answers that
//! have a turn hold a snapshot of the fleet, and a slow reader keeps nobody waiting.

mod backlog;
mod lanes;
#[cfg(test)]
mod tests;

use std::{
    future::poll_fn,
    marker::PhantomData,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use backlog::{Backlog, Backlogs};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use gpuinv_model::{Column, RowWriter, Table, Value};
use gpuinv_proto::v1::TablePart;
pub(crate) use lanes::Lane;
use lanes::{Lanes, on_worker};
use prost::Message;
use tokio::{runtime::Handle, sync::OwnedSemaphorePermit, time::timeout};
use tokio_util::sync::CancellationToken;

use super::Service;
use crate::error::RequestError;

/// Far below any client's limit on a message. HTTP/2 holds two parts for each stalled reader.
pub(crate) const PART_BYTES: usize = 32 << 10;
/// A query on a connection that has gone silent must not hold its lane for ever.
const MAX_TURN: Duration = Duration::from_secs(120);

pub(crate) type Parts<T> = BoxStream<'static, Result<T, RequestError>>;
pub(crate) type Answer<T> = Result<Parts<T>, RequestError>;

/// A message that an answer can consist of.
pub(crate) trait Part: Message + Default + 'static {}
impl<T: Message + Default + 'static> Part for T {}

/// Cuts items into groups for one part each. A large item goes alone. There is at least one group, which
/// may be empty.
pub(super) fn cut<T: Message>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter().map(|item| (item.encoded_len(), item)).fuse().peekable();
    let mut first = true;
    std::iter::from_fn(move || {
        let (mut group, mut bytes) = (Vec::new(), 0);
        while let Some((length, item)) =
            items.next_if(|(length, _)| group.is_empty() || bytes + length <= PART_BYTES)
        {
            bytes += length;
            group.push(item);
        }
        (std::mem::take(&mut first) || !group.is_empty()).then_some(group)
    })
}

/// What all reads share.
#[derive(Clone, Default)]
pub(super) struct Reads {
    lanes: Arc<Lanes>,
    backlogs: Arc<Backlogs>,
}

impl Service {
    /// An answer that is made in one turn. Get the snapshot inside `make`, so that a queued call keeps no old one alive.
    pub(crate) async fn answer<T: Part, F>(
        &self,
        lane: Lane,
        make: impl FnOnce(Self, Sink<T>) -> F + Send + 'static,
    ) -> Answer<T>
    where
        F: Future<Output = Result<(), RequestError>> + Send,
    {
        let service = self.clone();
        let produce = move |sink: Sink<T>| async move {
            let _turn = sink.turn(lane).await;
            make(service, sink).await
        };
        self.answer_in_turns(produce).await
    }

    /// An answer whose producer takes its own turns.
    pub(crate) async fn answer_in_turns<T: Part, F>(
        &self,
        produce: impl FnOnce(Sink<T>) -> F,
    ) -> Answer<T>
    where
        F: Future<Output = Result<(), RequestError>> + Send + 'static,
    {
        self.reads.stream(self.stopping.clone(), produce).await
    }
}

impl Reads {
    /// An answer whose producer takes its own turns. An error before the first part is the call's error.
    pub(super) async fn stream<T: Part, F>(
        &self,
        stopping: CancellationToken,
        produce: impl FnOnce(Sink<T>) -> F,
    ) -> Answer<T>
    where
        F: Future<Output = Result<(), RequestError>> + Send + 'static,
    {
        let mut parts = self.start(stopping, produce);
        let first = parts.next().await.transpose()?;
        Ok(stream::iter(first.map(Ok)).chain(parts).boxed())
    }

    /// Computes an answer that is one message.
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        lane: Lane,
        compute: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        let permit = self.lanes.enter(lane).await;
        on_worker(move || (compute(), permit)).await.map(|(result, _)| result)
    }

    fn start<T: Part, F>(
        &self,
        stopping: CancellationToken,
        produce: impl FnOnce(Sink<T>) -> F,
    ) -> Parts<T>
    where
        F: Future<Output = Result<(), RequestError>> + Send + 'static,
    {
        let (backlog, has_turn) = (self.backlogs.open(), Arc::<AtomicBool>::default());
        let parts = backlog.reader();
        let work = produce(Sink {
            lanes: Arc::clone(&self.lanes),
            backlog: backlog.clone(),
            has_turn: Arc::clone(&has_turn),
            part: PhantomData,
        });
        let watched = backlog.clone();
        let work = Box::pin(async move {
            tokio::select! {
                result = work => result,
                () = watched.ended() => Ok(()),
                () = stopping.cancelled() => Err(RequestError::Unavailable("the server is stopping".to_owned())),
            }
        });
        tokio::spawn(async move { backlog.end(Producer { work, has_turn }.run().await) });
        parts
    }
}

/// The future that makes an answer.
struct Producer {
    work: Pin<Box<dyn Future<Output = Result<(), RequestError>> + Send>>,
    has_turn: Arc<AtomicBool>,
}

impl Producer {
    /// Polls the work on a worker thread while it has a turn, and in this task between turns.
    async fn run(mut self) -> Result<(), RequestError> {
        loop {
            if let Some(result) = self.poll_while(false).await {
                return result;
            }
            let runtime = Handle::current();
            let turn = on_worker(move || (runtime.block_on(self.poll_while(true)), self));
            // Ending the answer also ends the work, and so frees the lane.
            let (result, producer) = timeout(MAX_TURN, turn).await.map_err(|_| {
                RequestError::Unavailable("the answer took the server over 2 minutes; check its database, or ask for less".to_owned())
            })??;
            match result {
                Some(result) => return result,
                None => self = producer,
            }
        }
    }

    /// `None` once the work has begun or ended a turn.
    async fn poll_while(&mut self, has_turn: bool) -> Option<Result<(), RequestError>> {
        poll_fn(|context| match self.work.as_mut().poll(context) {
            Poll::Pending if self.has_turn.load(Relaxed) != has_turn => Poll::Ready(None),
            poll => poll.map(Some),
        })
        .await
    }
}

/// Where a producer puts its parts.
pub(crate) struct Sink<T> {
    lanes: Arc<Lanes>,
    backlog: Backlog,
    has_turn: Arc<AtomicBool>,
    part: PhantomData<T>,
}

/// While a turn is held, the producer runs on a worker thread. Drop large values before dropping the turn.
pub(crate) struct Turn {
    has_turn: Arc<AtomicBool>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.has_turn.store(false, Relaxed);
    }
}

impl<T: Part> Sink<T> {
    /// Waits until the client has taken all parts so far, and then for a permit of the lane.
    pub(crate) async fn turn(&self, lane: Lane) -> Turn {
        // The producer leaves its last worker at this point.
        tokio::task::yield_now().await;
        self.drained().await;
        let permit = self.lanes.enter(lane).await;
        let turn = Turn { has_turn: Arc::clone(&self.has_turn), _permit: permit };
        self.has_turn.store(true, Relaxed);
        // The producer moves to its worker at this point.
        tokio::task::yield_now().await;
        turn
    }

    /// Queues a part without waiting. Fails once the client has gone, or was cut off.
    pub(crate) fn push(&self, part: T) -> Result<(), RequestError> {
        self.backlog.push(part)
    }

    /// Pushes at least one part.
    pub(super) fn push_items<I: Message>(
        &self,
        items: impl IntoIterator<Item = I>,
        mut part: impl FnMut(Vec<I>) -> T,
    ) -> Result<(), RequestError> {
        cut(items).try_for_each(|items| self.push(part(items)))
    }

    /// Pushes at least one part. The first has the columns.
    pub(super) fn push_table(
        &self,
        columns: Vec<Column>,
        rows: impl IntoIterator<Item = Vec<Value>>,
        part: impl Fn(Option<TablePart>) -> T,
    ) -> Result<(), RequestError> {
        let mut columns = TablePart::from(Table { columns, rows: Vec::new() }).columns;
        let mut writer = RowWriter::default();
        self.push_items(rows.into_iter().map(|row| writer.write(&row)), |rows| {
            part(Some(TablePart { columns: std::mem::take(&mut columns), rows }))
        })
    }

    /// Counts memory that the producer keeps between its turns.
    pub(super) fn retain(&self, bytes: usize) -> Result<(), RequestError> {
        self.backlog.retain(bytes)
    }

    /// Waits until the client has taken all parts so far.
    pub(crate) async fn drained(&self) {
        self.backlog.drained().await;
    }
}
