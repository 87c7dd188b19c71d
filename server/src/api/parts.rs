//! Long answers go out in parts that any client's default limit on a message admits.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use gpuinv_model::Table;
use gpuinv_proto::v1::TablePart;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

/// Small enough that a client decodes one while the next is on its way.
const PART_BYTES: usize = 64 << 10;

pub(super) type Parts<T> = BoxStream<'static, Result<T, Status>>;
pub(super) type Answer<T> = Result<Response<Parts<T>>, Status>;

/// At least one part, which may be empty.
pub(super) fn grouped<T: Message, P>(
    items: impl IntoIterator<Item = T>,
    mut part: impl FnMut(Vec<T>) -> P,
) -> Vec<P> {
    let (mut parts, mut group, mut bytes) = (Vec::new(), Vec::new(), 0);
    for item in items {
        if bytes >= PART_BYTES {
            parts.push(part(std::mem::take(&mut group)));
            bytes = 0;
        }
        bytes += item.encoded_len();
        group.push(item);
    }
    parts.push(part(group));
    parts
}

pub(super) fn of_table<P>(table: Table, part: impl Fn(Option<TablePart>) -> P) -> Vec<P> {
    let TablePart { mut columns, rows } = table.into();
    grouped(rows, |rows| part(Some(TablePart { columns: std::mem::take(&mut columns), rows })))
}

/// Works an answer out away from the threads that serve agents.
pub(super) async fn computed<T: Send + 'static>(
    compute: impl FnOnce() -> Result<Vec<T>, Status> + Send + 'static,
) -> Answer<T> {
    let parts = tokio::task::spawn_blocking(compute)
        .await
        .map_err(|error| Status::internal(error.to_string()))??;
    Ok(Response::new(stream::iter(parts).map(Ok).boxed()))
}

/// Where a producer puts its parts. It waits for a slow client, and fails once the client has gone.
pub(super) struct Sink<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sink<T> {
    pub(super) async fn send_all(&self, parts: Vec<T>) -> Result<(), Status> {
        for part in parts {
            self.0.send(Ok(part)).await.map_err(|_| Status::cancelled("the client has gone"))?;
        }
        Ok(())
    }
}

/// An answer that is too long, or too slow in coming, to be made at once.
pub(super) fn produced<T: Send + 'static, F>(
    stopping: CancellationToken,
    produce: impl FnOnce(Sink<T>) -> F,
) -> Response<Parts<T>>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let work = produce(Sink(sender.clone()));
    tokio::spawn(async move {
        let result = tokio::select! {
            result = work => result,
            () = sender.closed() => Ok(()),
            () = stopping.cancelled() => Err(Status::unavailable("the server is stopping")),
        };
        if let Err(status) = result {
            // The client may have gone.
            let _ = sender.send(Err(status)).await;
        }
    });
    Response::new(ReceiverStream::new(receiver).boxed())
}

/// What all reads share.
#[derive(Clone, Default)]
pub(super) struct Reads {}
