//! The service for administrators.

use gpuinv_proto::v1::{admin_service_server::AdminService, *};
use tonic::{Request, Response, Status};

use super::{Api, Reply};
use crate::{
    auth::Caller,
    error::RequestError,
    ops::{cordons, expectations, labels, rename, resolutions, retirement},
    state::Draft,
    store::writer::Urgency,
};

impl Api {
    /// Resolves once the order is committed.
    pub(super) async fn order<Q: Send + 'static, T: Send + 'static>(
        &self,
        order: fn(&mut Draft, Q) -> Result<T, RequestError>,
        request: Q,
    ) -> Result<T, Status> {
        Ok(self.writer.write(Urgency::Now, move |draft| order(draft, request)).await??)
    }
}

fn signed<Q>(request: Request<Q>, author: fn(&mut Q) -> &mut String) -> Q {
    let (caller, mut request) = (Caller::of(&request), request.into_inner());
    caller.sign(author(&mut request));
    request
}

#[tonic::async_trait]
impl AdminService for Api {
    async fn label(&self, request: Request<LabelRequest>) -> Reply<LabelResponse> {
        let changed =
            Some(self.order(labels::label, signed(request, |request| &mut request.author)).await?);
        Ok(Response::new(LabelResponse { changed }))
    }

    async fn expect(&self, request: Request<ExpectRequest>) -> Reply<ExpectResponse> {
        let changed = Some(
            self.order(expectations::expect, signed(request, |request| &mut request.author))
                .await?,
        );
        Ok(Response::new(ExpectResponse { changed }))
    }

    async fn retire(&self, request: Request<RetireRequest>) -> Reply<RetireResponse> {
        let changed = Some(
            self.order(retirement::retire, signed(request, |request| &mut request.author)).await?,
        );
        Ok(Response::new(RetireResponse { changed }))
    }

    async fn rename(&self, request: Request<RenameRequest>) -> Reply<RenameResponse> {
        let changed =
            Some(self.order(rename::rename, signed(request, |request| &mut request.author)).await?);
        Ok(Response::new(RenameResponse { changed }))
    }

    async fn resolve(&self, request: Request<ResolveRequest>) -> Reply<ResolveResponse> {
        self.order(resolutions::resolve, signed(request, |request| &mut request.author))
            .await
            .map(Response::new)
    }

    async fn cordon(&self, request: Request<CordonRequest>) -> Reply<CordonResponse> {
        let changed = Some(
            self.order(cordons::cordon, signed(request, |request| &mut request.author)).await?,
        );
        Ok(Response::new(CordonResponse { changed }))
    }

    async fn uncordon(&self, request: Request<UncordonRequest>) -> Reply<UncordonResponse> {
        let changed = Some(
            self.order(cordons::uncordon, signed(request, |request| &mut request.author)).await?,
        );
        Ok(Response::new(UncordonResponse { changed }))
    }
}
