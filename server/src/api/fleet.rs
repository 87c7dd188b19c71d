//! The service that reads the fleet.

use gpuinv_model::{
    fields::{self, Gpu, Node},
    time::now_ms,
};
use gpuinv_proto::v1::{fleet_service_server::FleetService, *};
use tonic::{Request, Response, Status};

use super::{
    Api,
    parts::{self, Parts},
    samples,
};
use crate::fleet::{Fleet, select::Chosen};

type Answer<T> = Result<Response<Parts<T>>, Status>;

impl Api {
    /// Answers from one moment of the fleet, with what a selection chooses of it.
    async fn read<T: Send + 'static>(
        &self,
        selection: Option<Selection>,
        answer: impl FnOnce(&Fleet, &Chosen, i64) -> Result<Vec<T>, Status> + Send + 'static,
    ) -> Answer<T> {
        let (fleet, now_ms) = (self.writer.fleet(), now_ms());
        let targets = selection.unwrap_or_default().targets;
        parts::computed(move || answer(&fleet, &Chosen::by(&fleet.ledger, &targets)?, now_ms)).await
    }
}

#[tonic::async_trait]
impl FleetService for Api {
    type ListNodesStream = Parts<ListNodesResponse>;
    type ListGpusStream = Parts<ListGpusResponse>;
    type QueryStream = Parts<QueryResponse>;
    type ListSamplesStream = Parts<ListSamplesResponse>;

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Answer<ListNodesResponse> {
        self.read(request.into_inner().selection, |fleet, chosen, now_ms| {
            let nodes = parts::grouped(chosen.nodes(fleet, now_ms).map(|(node, _)| node.message()));
            let revision = fleet.ledger.revision;
            Ok(nodes.into_iter().map(|nodes| ListNodesResponse { revision, nodes }).collect())
        })
        .await
    }

    async fn list_gpus(&self, request: Request<ListGpusRequest>) -> Answer<ListGpusResponse> {
        self.read(request.into_inner().selection, |fleet, chosen, now_ms| {
            let gpus = parts::grouped(
                chosen.gpus(fleet, now_ms).map(|(node, slot)| node.gpu_message(slot)),
            );
            let revision = fleet.ledger.revision;
            Ok(gpus.into_iter().map(|gpus| ListGpusResponse { revision, gpus }).collect())
        })
        .await
    }

    async fn query(&self, request: Request<QueryRequest>) -> Answer<QueryResponse> {
        let mut request = request.into_inner();
        self.read(request.selection.take(), move |fleet, chosen, now_ms| {
            let table = match request.subject() {
                Subject::Nodes => fields::table(
                    &fields::select::<Node>(&request.columns).map_err(Status::invalid_argument)?,
                    chosen.nodes(fleet, now_ms).map(|(node, _)| node.row()),
                ),
                Subject::Gpus => fields::table(
                    &fields::select::<Gpu>(&request.columns).map_err(Status::invalid_argument)?,
                    chosen.gpus(fleet, now_ms).map(|(node, slot)| node.gpu_row(slot)),
                ),
                Subject::Unspecified => return Err(Status::invalid_argument("name a subject")),
            };
            let revision = fleet.ledger.revision;
            Ok(parts::of_table(table)
                .map(|part| QueryResponse { revision, table: Some(part) })
                .collect())
        })
        .await
    }

    async fn list_samples(
        &self,
        request: Request<ListSamplesRequest>,
    ) -> Answer<ListSamplesResponse> {
        samples::list(self, request.into_inner())
    }
}
