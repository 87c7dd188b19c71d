//! A response body that counts against the limit on open calls, and stops when its token ends.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::HeaderMap,
};
use http_body::{Frame, SizeHint};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::Status;

use super::middleware::CallPermit;

pub(super) struct Guarded {
    body: Option<Body>,
    is_grpc: bool,
    ended: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    call: Option<CallPermit>,
}

pub(super) fn token_ended(how: &str) -> Status {
    Status::permission_denied(format!("the token {how}; ask an administrator for a new one"))
}

impl Guarded {
    pub(super) fn new(
        body: Body,
        is_grpc: bool,
        ended: Option<CancellationToken>,
        call: Option<CallPermit>,
    ) -> Self {
        let ended = ended.map(|ended| Box::pin(ended.cancelled_owned()));
        Self { body: Some(body), is_grpc, ended, call }
    }
}

impl HttpBody for Guarded {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.call.iter_mut().for_each(CallPermit::end_stall);
        if self.ended.take_if(|ended| ended.as_mut().poll(context).is_ready()).is_some() {
            self.body = None;
            let status = token_ended("was revoked, or has expired");
            // Other clients read no trailers, and would take the answer for whole.
            if !self.is_grpc {
                return Poll::Ready(Some(Err(axum::Error::new(status))));
            }
            let mut trailers = HeaderMap::new();
            let told = status.add_header(&mut trailers);
            return Poll::Ready(Some(
                told.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new),
            ));
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(context);
        if let (Poll::Ready(Some(_)), Some(call)) = (&frame, &mut self.call) {
            call.begin_stall(Instant::now());
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(HttpBody::size_hint).unwrap_or_default()
    }
}
