//! Imports and audits asset lists. The rules are in `assets`.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt};
use gpuinv_proto::v1::{
    AssetList, AuditRequest, AuditResponse, ImportRequest, ImportResponse, ListWaitingRowsRequest,
    ListWaitingRowsResponse,
};
use tokio::{sync::Mutex, time::timeout};

use super::{
    Service,
    parts::{Answer, Lane},
    periods::reject_at_time,
};
use crate::{
    assets::{audit::audit, import::Import, list::ListBuilder, waiting},
    auth::Caller,
    error::RequestError,
    store::writer::Urgency,
};

/// A client that stops sending must not keep its turn for ever.
const MAX_UPLOAD: Duration = Duration::from_secs(120);

/// A list is held whole, so calls take turns. A reader's audit never delays an import.
#[derive(Clone, Default)]
pub(super) struct Turns {
    import: Arc<Mutex<()>>,
    audit: Arc<Mutex<()>>,
}

impl Service {
    pub(crate) async fn import(
        &self,
        caller: &Caller,
        parts: impl Stream<Item = Result<ImportRequest, RequestError>>,
    ) -> Result<ImportResponse, RequestError> {
        let _turn = self.asset_turns.import.lock().await;
        let (first, list) = receive(parts, |part| part.list.take()).await?;
        let ImportRequest { dry_run, replace_waiting, mut author, .. } = first;
        caller.sign(&mut author);
        let import = Arc::new(Import { list, replace_waiting, author });
        let (planned, writer) = (Arc::clone(&import), self.writer.clone());
        let plan = move || planned.plan(&writer.fleet().ledger);
        let plan = self.reads.compute(Lane::Past, plan).await??;
        if dry_run {
            return Ok(plan.summary);
        }
        // The list is freed here, and not by the writer.
        let written = Arc::clone(&import);
        self.writer.write(Urgency::Now, move |draft| written.commit(draft, plan)).await?
    }

    pub(crate) async fn list_waiting_rows(
        &self,
        _: &Caller,
        _: ListWaitingRowsRequest,
    ) -> Answer<ListWaitingRowsResponse> {
        self.answer(Lane::Past, |service, sink| async move {
            let rows = waiting::list(&service.writer.fleet().ledger)?;
            sink.push_items(rows, |rows| ListWaitingRowsResponse { rows })
        })
        .await
    }

    pub(crate) async fn audit(
        &self,
        _: &Caller,
        parts: impl Stream<Item = Result<AuditRequest, RequestError>>,
    ) -> Answer<AuditResponse> {
        let _turn = self.asset_turns.audit.lock().await;
        let (first, list) = receive(parts, |part| part.list.take()).await?;
        let selection = reject_at_time(first.selection)?;
        self.answer(Lane::Past, |service, sink| async move {
            let AuditResponse { discrepancies, stale_count } =
                audit(&service.writer.fleet(), &list, &selection, service.now_ms())?;
            sink.push_items(discrepancies, |discrepancies| AuditResponse {
                discrepancies,
                stale_count,
            })
        })
        .await
    }
}

/// Returns the first part and the whole list.
async fn receive<P>(
    parts: impl Stream<Item = Result<P, RequestError>>,
    take_list: fn(&mut P) -> Option<AssetList>,
) -> Result<(P, AssetList), RequestError> {
    let receive = async {
        let mut parts = pin!(parts);
        let no_list = || RequestError::Invalid("the request has no list".to_owned());
        let mut first = parts.try_next().await?.ok_or_else(no_list)?;
        let mut list = ListBuilder::new(take_list(&mut first).ok_or_else(no_list)?)?;
        while let Some(mut part) = parts.try_next().await? {
            list.add(take_list(&mut part).unwrap_or_default().rows)?;
        }
        Ok((first, list.finish()?))
    };
    let too_slow = format!("the list did not arrive within {} s", MAX_UPLOAD.as_secs());
    timeout(MAX_UPLOAD, receive).await.map_err(|_| RequestError::Aborted(too_slow))?
}
