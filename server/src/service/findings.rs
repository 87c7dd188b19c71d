//! Lists what is wrong with the fleet.

use std::cmp::Reverse;

use gpuinv_proto::v1::{Health, ListFindingsRequest, ListFindingsResponse, Muting, Subject};

use super::{
    Service,
    parts::{Answer, Lane},
};
use crate::{auth::Caller, error::RequestError, health};

impl Service {
    pub(crate) async fn list_findings(
        &self,
        _: &Caller,
        request: ListFindingsRequest,
    ) -> Answer<ListFindingsResponse> {
        let ListFindingsRequest { selection, rules, include_muted } = request;
        health::check_names(&rules).map_err(RequestError::Invalid)?;
        let mut own = health::server_findings(
            self.writer.readiness.failure(),
            self.writer.clock.wrong_clock(),
        );
        // A server that cannot write finds nothing new, so a critical finding about it is always shown.
        own.retain(|finding| {
            rules.is_empty()
                || rules.contains(&finding.rule)
                || finding.severity() == Health::Critical
        });
        if selection.as_ref().is_some_and(|selection| selection.at_ms.is_some()) {
            own.clear();
        }
        self.read(Lane::Tables, selection, Subject::Gpus, move |fleet, selected, now_ms, sink| {
            let open =
                selected.findings(fleet, &rules, now_ms).filter(|(_, record)| !record.closed);
            let (mut shown, muted): (Vec<_>, Vec<_>) = open
                .map(|(node, record)| node.finding(record))
                .partition(|finding| include_muted || finding.muting() == Muting::Unspecified);
            shown.splice(..0, own);
            shown.sort_by_key(|finding| {
                (finding.muting() != Muting::Unspecified, Reverse(finding.severity))
            });
            let (revision, muted_count) = (fleet.ledger.revision, muted.len() as u32);
            sink.push_items(shown, |findings| ListFindingsResponse {
                revision,
                findings,
                muted_count,
            })
        })
        .await
    }
}
