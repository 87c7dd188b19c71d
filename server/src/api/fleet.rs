//! The service that reads the fleet.

use std::sync::Arc;

use gpuinv_proto::v1::{fleet_service_server::FleetService, *};
use tonic::{Request, Response, Status};

use super::{
    Api, findings,
    parts::{self, Answer, Parts},
    unreadable,
};
use crate::{
    fleet::Fleet,
    query::{self, Catalogue, Chosen},
};

impl Api {
    /// The fleet as it is, or as the ledger has it for a time that has passed.
    pub(super) async fn fleet_at(&self, at_ms: Option<i64>) -> Result<Arc<Fleet>, Status> {
        let fleet = self.writer.fleet();
        let Some(at_ms) = at_ms else { return Ok(fleet) };
        let ledger = self.store.ledger_at(at_ms, &fleet.ledger).await.map_err(unreadable)?;
        Ok(Arc::new(Fleet::ledger_only(ledger)))
    }

    /// Answers from one moment of the fleet, with what a selection chooses of it.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        selection: Option<Selection>,
        subject: Subject,
        answer: impl FnOnce(&Fleet, &Chosen, i64) -> Result<Vec<T>, Status> + Send + 'static,
    ) -> Answer<T> {
        let selection = selection.unwrap_or_default();
        let (fleet, now_ms) = (self.fleet_at(selection.at_ms).await?, self.now_ms());
        parts::computed(move || {
            answer(&fleet, &Chosen::by(&fleet, &selection, subject, now_ms)?, now_ms)
        })
        .await
    }
}

#[tonic::async_trait]
impl FleetService for Api {
    type ListNodesStream = Parts<ListNodesResponse>;
    type ListGpusStream = Parts<ListGpusResponse>;
    type QueryStream = Parts<QueryResponse>;
    type ListFindingsStream = Parts<ListFindingsResponse>;

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Answer<ListNodesResponse> {
        self.read(request.into_inner().selection, Subject::Nodes, |fleet, chosen, now_ms| {
            let nodes = chosen.nodes(fleet, now_ms).map(|(node, _)| node.message());
            Ok(parts::grouped(nodes, |nodes| ListNodesResponse {
                revision: fleet.ledger.revision,
                nodes,
            }))
        })
        .await
    }

    async fn list_gpus(&self, request: Request<ListGpusRequest>) -> Answer<ListGpusResponse> {
        self.read(request.into_inner().selection, Subject::Gpus, |fleet, chosen, now_ms| {
            let gpus = chosen.gpus(fleet, now_ms).map(|(node, slot)| node.gpu_message(slot));
            Ok(parts::grouped(gpus, |gpus| ListGpusResponse {
                revision: fleet.ledger.revision,
                gpus,
            }))
        })
        .await
    }

    async fn query(&self, request: Request<QueryRequest>) -> Answer<QueryResponse> {
        let mut request = request.into_inner();
        if request.subject() == Subject::Unspecified {
            return Err(Status::invalid_argument("name a subject"));
        }
        self.read(request.selection.take(), request.subject(), move |fleet, chosen, now_ms| {
            let table =
                query::table(fleet, chosen, &request, now_ms).map_err(Status::invalid_argument)?;
            Ok(parts::of_table(table, |table| QueryResponse {
                revision: fleet.ledger.revision,
                table,
            }))
        })
        .await
    }

    async fn list_fields(
        &self,
        _: Request<ListFieldsRequest>,
    ) -> Result<Response<ListFieldsResponse>, Status> {
        let table = Catalogue::of_gpus(&self.writer.fleet().ledger).describe();
        Ok(Response::new(ListFieldsResponse { table: Some(table.into()) }))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Answer<ListFindingsResponse> {
        findings::list(self, request.into_inner()).await
    }
}
