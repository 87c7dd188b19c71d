//! An error for a client that does not speak gRPC.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use gpuinv_terminal::json;

use crate::error::RequestError;

pub(crate) struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such route; /v1/openapi.json lists them")
    }
}

impl From<RequestError> for HttpError {
    fn from(error: RequestError) -> Self {
        let status = match error {
            RequestError::Invalid(_) => StatusCode::BAD_REQUEST,
            RequestError::NotFound(_) => StatusCode::NOT_FOUND,
            RequestError::Conflict(_)
            | RequestError::NameTaken(_)
            | RequestError::NothingFits(_)
            | RequestError::Aborted(_) => StatusCode::CONFLICT,
            RequestError::RateLimited(_) => StatusCode::TOO_MANY_REQUESTS,
            RequestError::Forbidden(_) => StatusCode::FORBIDDEN,
            RequestError::OutOfRange(_) => StatusCode::GONE,
            RequestError::Cancelled(_) | RequestError::Unavailable(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            RequestError::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, "application/json"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let mut response = (self.status, headers, json::error(&self.message)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}
