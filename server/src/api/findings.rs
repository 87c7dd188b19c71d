//! Lists what is wrong with the fleet.

use std::cmp::Reverse;

use gpuinv_proto::v1::{ListFindingsRequest, ListFindingsResponse, Muting, Subject};
use tonic::Status;

use super::{
    Api,
    parts::{self, Answer},
};
use crate::health;

pub(super) async fn list(api: &Api, request: ListFindingsRequest) -> Answer<ListFindingsResponse> {
    let ListFindingsRequest { selection, rules, include_muted } = request;
    health::check_names(&rules).map_err(Status::invalid_argument)?;
    api.read(selection, Subject::Gpus, move |fleet, chosen, now_ms| {
        let open = chosen.findings(fleet, &rules, now_ms).filter(|(_, record)| !record.closed);
        let (mut shown, muted): (Vec<_>, Vec<_>) = open
            .map(|(node, record)| node.finding(record))
            .partition(|finding| include_muted || finding.muting() == Muting::Unspecified);
        shown.sort_by_key(|finding| {
            (finding.muting() != Muting::Unspecified, Reverse(finding.severity))
        });
        let (revision, muted_count) = (fleet.ledger.revision, muted.len() as u32);
        Ok(parts::grouped(shown, |findings| ListFindingsResponse {
            revision,
            findings,
            muted_count,
        }))
    })
    .await
}
