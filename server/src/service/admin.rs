//! The writes of administrators. The rules are in `ops`.

use gpuinv_proto::v1::*;

use super::Service;
use crate::{
    auth::Caller,
    error::RequestError,
    ops::{cordons, diag, expectations, labels, rename, resolutions, retirement, site_rules},
};

impl Service {
    pub(crate) async fn label(
        &self,
        caller: &Caller,
        mut request: LabelRequest,
    ) -> Result<LabelResponse, RequestError> {
        caller.sign(&mut request.author);
        Ok(LabelResponse { changed: Some(self.apply(labels::label, request).await?) })
    }

    pub(crate) async fn expect(
        &self,
        caller: &Caller,
        mut request: ExpectRequest,
    ) -> Result<ExpectResponse, RequestError> {
        caller.sign(&mut request.author);
        Ok(ExpectResponse { changed: Some(self.apply(expectations::expect, request).await?) })
    }

    pub(crate) async fn retire(
        &self,
        caller: &Caller,
        mut request: RetireRequest,
    ) -> Result<RetireResponse, RequestError> {
        caller.sign(&mut request.author);
        Ok(RetireResponse { changed: Some(self.apply(retirement::retire, request).await?) })
    }

    pub(crate) async fn rename(
        &self,
        caller: &Caller,
        mut request: RenameRequest,
    ) -> Result<RenameResponse, RequestError> {
        caller.sign(&mut request.author);
        Ok(RenameResponse { changed: Some(self.apply(rename::rename, request).await?) })
    }

    pub(crate) async fn resolve(
        &self,
        caller: &Caller,
        mut request: ResolveRequest,
    ) -> Result<ResolveResponse, RequestError> {
        caller.sign(&mut request.author);
        self.apply(resolutions::resolve, request).await
    }

    pub(crate) async fn add_rule(
        &self,
        caller: &Caller,
        mut request: AddRuleRequest,
    ) -> Result<AddRuleResponse, RequestError> {
        request.rule.iter_mut().for_each(|rule| caller.sign(&mut rule.author));
        self.apply(site_rules::add, request).await
    }

    pub(crate) async fn remove_rule(
        &self,
        caller: &Caller,
        mut request: RemoveRuleRequest,
    ) -> Result<RemoveRuleResponse, RequestError> {
        caller.sign(&mut request.author);
        self.apply(site_rules::remove, request).await
    }

    pub(crate) async fn start_diag(
        &self,
        caller: &Caller,
        mut request: StartDiagRequest,
    ) -> Result<StartDiagResponse, RequestError> {
        caller.sign(&mut request.author);
        self.apply(diag::start, request).await
    }

    pub(crate) async fn cordon(
        &self,
        caller: &Caller,
        mut request: CordonRequest,
    ) -> Result<CordonResponse, RequestError> {
        caller.sign(&mut request.author);
        Ok(CordonResponse { changed: Some(self.apply(cordons::cordon, request).await?) })
    }

    pub(crate) async fn uncordon(
        &self,
        caller: &Caller,
        mut request: UncordonRequest,
    ) -> Result<UncordonResponse, RequestError> {
        caller.sign(&mut request.author);
        Ok(UncordonResponse { changed: Some(self.apply(cordons::uncordon, request).await?) })
    }
}
