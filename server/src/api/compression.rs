//! Compresses answers for the clients that accept gzip.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{Extensions, HeaderMap, header::ACCEPT_ENCODING},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tower_http::{
    CompressionLevel,
    compression::{CompressionLayer, DefaultPredicate, Predicate},
};

/// A compressor holds about 400 KiB until its answer is read. Further answers are sent as they are.
const MAX_COMPRESSORS: usize = 32;

/// Marks an answer that may stay open for ever, and so gets no compressor.
#[derive(Clone)]
pub(super) struct Endless;

#[derive(Clone)]
struct HasPermit;

pub(super) fn compressed(router: Router) -> Router {
    let has_permit = |_, _, _: &HeaderMap, marks: &Extensions| marks.get::<HasPermit>().is_some();
    let layer = CompressionLayer::new().quality(CompressionLevel::Fastest);
    router
        .layer(from_fn_with_state(Arc::new(Semaphore::new(MAX_COMPRESSORS)), give_permit))
        .layer(layer.compress_when(DefaultPredicate::new().and(has_permit)))
}

async fn give_permit(State(free): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let is_wanted = request.headers().contains_key(ACCEPT_ENCODING);
    let mut response = next.run(request).await;
    if !is_wanted || response.extensions().get::<Endless>().is_some() {
        return response;
    }
    let Ok(permit) = free.try_acquire_owned() else { return response };
    response.extensions_mut().insert(HasPermit);
    // The body owns the closure, and with it the permit.
    let hold = move |error| {
        let _ = &permit;
        error
    };
    response.map(|body| Body::new(body.map_err(hold)))
}
