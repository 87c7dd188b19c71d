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

use axum::{
    Router, body::Bytes, extract::State, http::header::CONTENT_TYPE,
    middleware::map_response_with_state, response::Response, routing::get,
};

use crate::service::Service;

pub(super) fn routes(service: &Service) -> Router<Service> {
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
    router.route_layer(map_response_with_state(service.clone(), add_time))
}

/// For the dashboard. `Date` would not do: it has the machine's clock, which the server may not trust.
async fn add_time(State(service): State<Service>, mut response: Response) -> Response {
    response.headers_mut().insert("gpuinv-time", service.now_ms().into());
    response
}
