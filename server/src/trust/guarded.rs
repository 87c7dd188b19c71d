//! An answer that holds its place among the open calls, and stops when its token ends.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::HeaderMap,
};
use http_body::{Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::Status;

pub(super) struct Guarded {
    body: Option<Body>,
    ended: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    _permit: Option<OwnedSemaphorePermit>,
}

pub(super) fn token_ended(how: &str) -> Status {
    Status::permission_denied(format!("the token {how}; ask an administrator for a new one"))
}

impl Guarded {
    pub(super) fn new(
        body: Body,
        ended: Option<CancellationToken>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let ended = ended.map(|ended| Box::pin(ended.cancelled_owned()));
        Self { body: Some(body), ended, _permit: permit }
    }
}

impl HttpBody for Guarded {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.ended.take_if(|ended| ended.as_mut().poll(context).is_ready()).is_some() {
            self.body = None;
            let mut trailers = HeaderMap::new();
            let told = token_ended("was revoked, or has expired").add_header(&mut trailers);
            return Poll::Ready(Some(
                told.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new),
            ));
        }
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(HttpBody::size_hint).unwrap_or_default()
    }
}
