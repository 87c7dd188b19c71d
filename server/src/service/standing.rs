//! Tells a node whether it is fit for work: its open findings and its cordons.

use std::cmp::Reverse;

use gpuinv_proto::v1::{GetStandingRequest, GetStandingResponse, Muting};

use super::Service;
use crate::{auth::Caller, error::RequestError};

impl Service {
    pub(crate) fn get_standing(
        &self,
        caller: &Caller,
        request: GetStandingRequest,
    ) -> Result<GetStandingResponse, RequestError> {
        caller.check_node(&request.node)?;
        let (fleet, now_ms) = (self.writer.fleet(), self.now_ms());
        let node = fleet.view(&request.node, now_ms).ok_or_else(|| {
            RequestError::NotFound("the server does not know this node yet".to_owned())
        })?;
        // A retired card gets no work, so its troubles do not make the node unfit.
        let in_service =
            |card: Option<u64>| !card.is_some_and(|card| fleet.ledger.is_retired(card));
        let open = node
            .state
            .findings
            .iter()
            .filter(|record| !record.closed && in_service(record.finding.card_id));
        let mut findings: Vec<_> = open.map(|record| node.finding(record)).collect();
        findings.retain(|finding| finding.muting() == Muting::Unspecified);
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let of_cards = node
            .slots()
            .filter(|slot| in_service(Some(slot.card)))
            .filter_map(|slot| node.gpu_cordon(slot.card));
        let cordons = node.cordon(None).into_iter().chain(of_cards).cloned().collect();
        Ok(GetStandingResponse { stale: node.stale, findings, cordons })
    }
}
