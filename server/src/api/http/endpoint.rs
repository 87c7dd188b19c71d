//! A route with its handler, and all that describes it.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode},
    response::Response,
    routing::{MethodFilter, MethodRouter, on},
};
use gpuinv_terminal::Encoding;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::input::Signature;
use crate::{auth::Caller, net::HttpError, service::Service};

pub(super) type Reply = Result<Response, HttpError>;

/// What a handler gets beside its parameters.
pub(super) struct Call {
    pub service: Service,
    pub caller: Caller,
    pub encoding: Encoding,
    /// False for HTTP/1.0, where an answer that breaks off ends as a whole one does.
    pub shows_breaks: bool,
}

/// What a route answers with, and the schema of one object of it.
pub(super) enum Gives {
    Rows(Json),
    /// Rows, of which a limit may leave some out.
    LimitedRows(Json),
    Object(Json),
    Created(Json),
}

pub(super) struct Endpoint {
    pub path: &'static str,
    /// The name that generated clients give it.
    pub name: &'static str,
    pub signature: Arc<Signature>,
    pub gives: Gives,
    pub handler: MethodRouter<Service>,
}

/// `route` is the method and the path, as in `GET /v1/gpus`. A field of `P` that the path names comes from there.
pub(super) fn endpoint<P, F>(
    route: &'static str,
    name: &'static str,
    gives: Gives,
    handle: impl Fn(Call, P) -> F + Clone + Send + Sync + 'static,
) -> Endpoint
where
    P: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let (method, path) = route.split_once(' ').expect("a route has a method and a path");
    let method: Method = method.parse().expect("a route begins with a method");
    let filter = MethodFilter::try_from(method.clone()).expect("the method is a usual one");
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<P>().to_value();
    let gives_rows = matches!(gives, Gives::Rows(_) | Gives::LimitedRows(_));
    let signature = Arc::new(Signature::new(method, path, schema, gives_rows));

    let (shared, status) = (Arc::clone(&signature), gives.status());
    let handler = move |State(service): State<Service>, request: Request| async move {
        let caller = request.extensions().get().cloned().unwrap_or_default();
        let shows_breaks = request.version() >= axum::http::Version::HTTP_11;
        let (parameters, encoding) = shared.read(request).await?;
        let call = Call { service, caller, encoding, shows_breaks };
        Ok::<_, HttpError>((status, handle(call, parameters).await?))
    };
    Endpoint { path, name, signature, gives, handler: on(filter, handler) }
}

impl Gives {
    pub(super) fn status(&self) -> StatusCode {
        if matches!(self, Self::Created(_)) { StatusCode::CREATED } else { StatusCode::OK }
    }
}
