//! The gRPC status of each request error.

use tonic::Status;

use crate::error::RequestError;

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Invalid(reason) => Self::invalid_argument(reason),
            RequestError::NotFound(reason) => Self::not_found(reason),
            RequestError::Conflict(reason) | RequestError::NameTaken(reason) => {
                Self::failed_precondition(reason)
            }
            RequestError::NothingFits(reason) | RequestError::RateLimited(reason) => {
                Self::resource_exhausted(reason)
            }
            RequestError::Forbidden(reason) => Self::permission_denied(reason),
            RequestError::OutOfRange(reason) => Self::out_of_range(reason),
            RequestError::Aborted(reason) => Self::aborted(reason),
            RequestError::Cancelled(reason) => Self::cancelled(reason),
            RequestError::Unavailable(reason) => Self::unavailable(reason),
            RequestError::Internal(reason) => Self::internal(reason),
        }
    }
}
