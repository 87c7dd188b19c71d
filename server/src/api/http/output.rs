//! Writes answers as JSON or CSV.
//!
//! The text is made in turns and waits in a backlog, as the parts of any read do. So it keeps to the same
//! bound on memory, and off the threads that serve agents.

use std::io::{self, BufWriter, Write};

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use gpuinv_model::{Table, Value, answers::Document};
use gpuinv_proto::v1::TablePart;
use gpuinv_terminal::{Encoding, RowEncoder, write_document};
use tracing::debug;

use super::endpoint::{Call, Reply};
use crate::{
    error::RequestError,
    net::HttpError,
    service::{Lane, PART_BYTES, Parts, Service, Sink},
};

/// Each with its name and its content type.
pub(super) const ENCODINGS: [(Encoding, &str, &str); 3] = [
    (Encoding::Json, "json", "application/json"),
    (Encoding::Jsonl, "jsonl", "application/jsonl"),
    (Encoding::Csv, "csv", "text/csv; charset=utf-8"),
];

pub(super) const TRUNCATED: &str = "gpuinv-truncated";

pub(super) type Text = Sink<Vec<u8>>;

impl Call {
    /// An answer with the rows that `table` makes of each part.
    pub(super) async fn rows<P: Send + 'static>(
        &self,
        mut parts: Parts<P>,
        mut table: impl FnMut(P) -> Table + Send + 'static,
    ) -> Reply {
        let mut encoder = RowEncoder::new(self.encoding);
        let text = self.service.answer_in_turns(|text: Text| async move {
            while let Some(part) = parts.try_next().await? {
                let turn = text.turn(Lane::Rows).await;
                write(&text, |out| encoder.write(out, table(part)))?;
                // Even with no rows so far, the client is sent the headers.
                text.push(Vec::new())?;
                drop(turn);
                text.drained().await;
            }
            text.push(encoder.finish().into())
        });
        self.respond(text.await?)
    }

    /// As [`Self::rows`], with a header if the first part says that the limit has left some out.
    pub(super) async fn limited_rows<P: Send + 'static>(
        &self,
        mut parts: Parts<P>,
        is_truncated: fn(&P) -> bool,
        table: impl FnMut(P) -> Table + Send + 'static,
    ) -> Reply {
        let first = parts.try_next().await?;
        let truncated = first.as_ref().is_some_and(is_truncated);
        let parts = stream::iter(first.map(Ok)).chain(parts).boxed();
        let mut response = self.rows(parts, table).await?;
        if truncated {
            response.headers_mut().insert(TRUNCATED, HeaderValue::from_static("true"));
        }
        Ok(response)
    }

    /// An answer that `make` writes in one turn. The reads that it makes must not use `lane`.
    pub(super) async fn in_one_turn<F>(
        &self,
        lane: Lane,
        make: impl FnOnce(Service, Text) -> F + Send + 'static,
    ) -> Reply
    where
        F: Future<Output = Result<(), RequestError>> + Send,
    {
        self.respond(self.service.answer(lane, make).await?)
    }

    pub(super) async fn record(&self, record: Value) -> Reply {
        self.in_one_turn(Lane::Rows, |_, text| async move { object(&text, Document::new(record)) })
            .await
    }

    /// An error in the stream makes the HTTP layer reset it, so a part of an answer never ends as a whole does.
    fn respond(&self, text: Parts<Vec<u8>>) -> Result<Response, HttpError> {
        if !self.shows_breaks && self.encoding != Encoding::Json {
            return Err(HttpError::new(
                StatusCode::HTTP_VERSION_NOT_SUPPORTED,
                "HTTP/1.0 cannot tell whole CSV or JSON lines from a part; use HTTP/1.1, or JSON",
            ));
        }
        let found = ENCODINGS.into_iter().find(|(encoding, ..)| *encoding == self.encoding);
        let headers = [
            (header::CONTENT_TYPE, found.map_or("", |(.., content_type)| content_type)),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        let text = text.inspect_err(|error| debug!("an answer broke off: {error}"));
        Ok((headers, Body::from_stream(text)).into_response())
    }
}

/// Makes a table of each part in turn. Only the first part names the columns.
pub(super) fn tables() -> impl FnMut(Option<TablePart>) -> Table {
    let mut table = Table::default();
    move |part| {
        table.append(part.unwrap_or_default());
        table.take_rows()
    }
}

pub(super) fn object(text: &Text, document: Document) -> Result<(), RequestError> {
    write(text, |out| {
        write_document(out, document)?;
        Ok(writeln!(out)?)
    })
}

pub(super) fn write(
    text: &Text,
    write: impl FnOnce(&mut BufWriter<Pusher>) -> anyhow::Result<()>,
) -> Result<(), RequestError> {
    let mut out = BufWriter::with_capacity(PART_BYTES, Pusher(text));
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    written.map_err(|error| RequestError::Unavailable(error.to_string()))
}

pub(super) struct Pusher<'a>(&'a Text);

impl Write for Pusher<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(PART_BYTES)];
        self.0.push(part.to_vec()).map_err(io::Error::other)?;
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
