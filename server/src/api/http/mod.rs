//! JSON over HTTP, under `/v1/`. Each handler turns its parameters into one call of `Service`.
//!
//! A handler's parameters are a struct. Its schema, with its comments, both checks a request and describes
//! the route in `/v1/openapi.json`. The answers' records are those of `-o json`, from `gpuinv_model::answers`.

mod admin;
mod endpoint;
mod fleet;
mod history;
mod input;
mod jobs;
mod leases;
mod openapi;
mod output;
mod parameters;
mod schemas;

use axum::{Router, body::Bytes, http::header::CONTENT_TYPE, routing::get};

use crate::service::Service;

pub(super) fn routes() -> Router<Service> {
    let modules = [
        fleet::endpoints,
        history::endpoints,
        jobs::endpoints,
        leases::endpoints,
        admin::endpoints,
    ];
    let endpoints = Vec::from_iter(modules.into_iter().flat_map(|endpoints| endpoints()));
    let description = Bytes::from(format!("{}\n", openapi::describe(&endpoints)));
    let description = ([(CONTENT_TYPE, "application/json")], description);
    let mut router = Router::new().route("/v1/openapi.json", get(description));
    for endpoint in endpoints {
        router = router.route(endpoint.path, endpoint.handler);
    }
    router
}
