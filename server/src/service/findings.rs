//! Lists what is wrong with the fleet, and the site's own rules.

use std::cmp::Reverse;

use gpuinv_proto::v1::{
    Health, ListFindingsRequest, ListFindingsResponse, ListRulesRequest, ListRulesResponse, Muting,
    Subject,
};

use super::{
    Service,
    parts::{Answer, Lane},
};
use crate::{auth::Caller, error::RequestError, health};

impl Service {
    pub(crate) async fn list_rules(
        &self,
        _: &Caller,
        _: ListRulesRequest,
    ) -> Answer<ListRulesResponse> {
        self.answer(Lane::Targets, |service, sink| async move {
            let fleet = service.writer.fleet();
            sink.push_items(fleet.ledger.site_rules().cloned(), |rules| ListRulesResponse { rules })
        })
        .await
    }

    pub(crate) async fn list_findings(
        &self,
        _: &Caller,
        request: ListFindingsRequest,
    ) -> Answer<ListFindingsResponse> {
        let ListFindingsRequest { selection, rules, include_muted } = request;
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
            health::check_names(&fleet.ledger, &rules).map_err(RequestError::Invalid)?;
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
