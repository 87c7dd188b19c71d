//! The calls on asset lists, of which two take a list in parts.

use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use gpuinv_proto::v1::{
    AuditRequest, AuditResponse, ImportRequest, ImportResponse, ListWaitingRowsRequest,
    ListWaitingRowsResponse, asset_service_server::AssetService,
};
use tonic::{Request, Response, Status, Streaming};

use super::{Grpc, Reply, caller};
use crate::error::RequestError;

#[tonic::async_trait]
impl AssetService for Grpc {
    async fn import(&self, request: Request<Streaming<ImportRequest>>) -> Reply<ImportResponse> {
        let caller = caller(&request);
        Ok(Response::new(self.0.import(&caller, parts(request)).await?))
    }

    type ListWaitingRowsStream = BoxStream<'static, Result<ListWaitingRowsResponse, Status>>;

    async fn list_waiting_rows(
        &self,
        request: Request<ListWaitingRowsRequest>,
    ) -> Reply<Self::ListWaitingRowsStream> {
        let answer = self.0.list_waiting_rows(&caller(&request), request.into_inner()).await?;
        Ok(Response::new(answer.map_err(Status::from).boxed()))
    }

    type AuditStream = BoxStream<'static, Result<AuditResponse, Status>>;

    async fn audit(&self, request: Request<Streaming<AuditRequest>>) -> Reply<Self::AuditStream> {
        let caller = caller(&request);
        let answer = self.0.audit(&caller, parts(request)).await?;
        Ok(Response::new(answer.map_err(Status::from).boxed()))
    }
}

fn parts<P>(request: Request<Streaming<P>>) -> impl Stream<Item = Result<P, RequestError>> {
    request.into_inner().map_err(|status| RequestError::Invalid(status.message().to_owned()))
}
