//! The reads of the fleet at one moment.

use std::sync::Arc;

use gpuinv_proto::v1::*;

use super::{
    Service,
    parts::{Answer, Lane, Part, Sink},
    unreadable,
};
use crate::{
    auth::Caller,
    error::RequestError,
    query::{self, Catalogue, Selected},
    state::Fleet,
};

const MAX_LIGHT_FIELDS: usize = 16;

impl Service {
    /// The fleet as it is, or as the ledger has it for a time that has passed.
    pub(super) async fn fleet_at(&self, at_ms: Option<i64>) -> Result<Arc<Fleet>, RequestError> {
        let fleet = self.writer.fleet();
        let Some(at_ms) = at_ms else { return Ok(fleet) };
        let ledger = self.store.ledger_at(at_ms, &fleet.ledger).await.map_err(unreadable)?;
        Ok(Arc::new(Fleet::ledger_only(ledger)))
    }

    /// Answers from one snapshot, with the part of it that `selection` selects. `lane` is used for the
    /// whole fleet at present.
    pub(super) async fn read<T: Part>(
        &self,
        lane: Lane,
        selection: Option<Selection>,
        subject: Subject,
        answer: impl FnOnce(&Fleet, &Selected, i64, &Sink<T>) -> Result<(), RequestError>
        + Send
        + 'static,
    ) -> Answer<T> {
        let selection = selection.unwrap_or_default();
        let lane = match selection.at_ms {
            Some(_) => Lane::Past,
            None if selection.targets.is_empty() || matches!(lane, Lane::Past) => lane,
            None => Lane::Targets,
        };
        self.answer(lane, move |service, sink| async move {
            let (fleet, now_ms) = (service.fleet_at(selection.at_ms).await?, service.now_ms());
            answer(&fleet, &Selected::resolve(&fleet, &selection, subject, now_ms)?, now_ms, &sink)
        })
        .await
    }

    pub(crate) async fn list_nodes(
        &self,
        _: &Caller,
        request: ListNodesRequest,
    ) -> Answer<ListNodesResponse> {
        let selection = request.selection;
        self.read(Lane::Lists, selection, Subject::Nodes, |fleet, selected, now_ms, sink| {
            let revision = fleet.ledger.revision;
            let nodes = selected.nodes(fleet, now_ms).map(|(node, _)| node.message());
            sink.push_items(nodes, |nodes| ListNodesResponse { revision, nodes })
        })
        .await
    }

    pub(crate) async fn list_gpus(
        &self,
        _: &Caller,
        request: ListGpusRequest,
    ) -> Answer<ListGpusResponse> {
        let selection = request.selection;
        self.read(Lane::Lists, selection, Subject::Gpus, |fleet, selected, now_ms, sink| {
            let revision = fleet.ledger.revision;
            let gpus = selected.gpus(fleet, now_ms).map(|(node, slot)| node.gpu_message(slot));
            sink.push_items(gpus, |gpus| ListGpusResponse { revision, gpus })
        })
        .await
    }

    pub(crate) async fn query(
        &self,
        _: &Caller,
        mut request: QueryRequest,
    ) -> Answer<QueryResponse> {
        let (selection, subject) = (request.selection.take(), request.subject());
        if subject == Subject::Unspecified {
            return Err(RequestError::Invalid("name a subject".to_owned()));
        }
        if subject == Subject::Jobs {
            return Err(RequestError::Invalid("ask JobService.ListJobs for jobs".to_owned()));
        }
        // Sorting and grouping hold their fields of all rows at once.
        let summed = if request.group_by.is_empty() { 0 } else { request.columns.len() };
        let lane = if request.sort.len() + request.group_by.len() + summed > MAX_LIGHT_FIELDS {
            Lane::Past
        } else if request.columns.is_empty() && request.group_by.is_empty() {
            Lane::Lists
        } else {
            Lane::Tables
        };
        self.read(lane, selection, subject, move |fleet, selected, now_ms, sink| {
            let revision = fleet.ledger.revision;
            let (columns, rows) =
                query::table(fleet, selected, &request, now_ms).map_err(RequestError::Invalid)?;
            sink.push_table(columns, rows, |table| QueryResponse { revision, table })
        })
        .await
    }

    pub(crate) async fn list_fields(
        &self,
        _: &Caller,
        _: ListFieldsRequest,
    ) -> Result<ListFieldsResponse, RequestError> {
        let writer = self.writer.clone();
        let describe = move || Catalogue::of_gpus(&writer.fleet().ledger).describe();
        let table = self.reads.compute(Lane::Tables, describe).await?;
        Ok(ListFieldsResponse { table: Some(table.into()) })
    }
}
