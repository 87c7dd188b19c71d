//! Refusals of the calls that cover a period.

use gpuinv_proto::v1::Selection;
use tonic::Status;

/// For calls that have times of their own.
pub(super) fn of_the_present(selection: Option<Selection>) -> Result<Selection, Status> {
    Some(selection.unwrap_or_default()).filter(|selection| selection.at_ms.is_none()).ok_or_else(
        || Status::invalid_argument("this covers a period, and takes no one time to look at"),
    )
}

pub(super) fn empty_period() -> Status {
    Status::invalid_argument(
        "the period is empty; give a --since that is before --until, and not in the future",
    )
}
