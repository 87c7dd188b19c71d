//! Receives an agent's stream of reports. This file opens it, and `stream` answers its requests.

mod stream;
mod urgency;

use std::time::Duration;

use futures_util::{
    StreamExt,
    stream::{BoxStream, iter, try_unfold},
};
use gpuinv_model::limits::{FORMER_NAMES, check_node_name};
use gpuinv_proto::v1::{
    ReportRequest, ReportResponse, report_request::Body as RequestBody,
    report_response::Body as ResponseBody,
};
pub(super) use stream::MAX_CONCURRENT_BACKLOGS;
use stream::ReportStream;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::Service;
use crate::{
    auth::Caller,
    error::RequestError,
    ingest::{backfill, batch, name_conflicts},
    store::writer::Urgency,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// What the transport provides for an agent's stream of reports. `E` is the transport's error.
pub(crate) struct AgentConnection<E> {
    /// The agent's IP address.
    pub peer: String,
    pub requests: BoxStream<'static, Result<ReportRequest, E>>,
    /// Tells the transport whether it may delay reads, to coalesce them with those of other agents.
    pub set_can_wait: Box<dyn Fn(bool) + Send>,
}

impl Service {
    /// Answers each of an agent's requests in order. An error of the transport is passed on unchanged.
    pub(crate) async fn report<E: From<RequestError> + Send + 'static>(
        &self,
        caller: &Caller,
        mut connection: AgentConnection<E>,
    ) -> Result<BoxStream<'static, Result<ReportResponse, E>>, E> {
        let first = timeout(HELLO_TIMEOUT, connection.requests.next()).await;
        let (first, peer) = (first.unwrap_or(None).transpose()?, &connection.peer);
        let Some(RequestBody::Hello(hello)) = first.and_then(|first| first.body) else {
            return Err(
                RequestError::Invalid("the first message must be a Hello".to_owned()).into()
            );
        };
        for name in hello.former_nodes.iter().chain([&hello.node]) {
            check_node_name(name).map_err(RequestError::Invalid)?;
        }
        if hello.former_nodes.len() > FORMER_NAMES {
            let why = format!("a node has at most {FORMER_NAMES} former names");
            return Err(RequestError::Invalid(why).into());
        }
        caller.check_node(&hello.node)?;
        let Some(session) = self.sessions.open(&hello, &self.stopping).await else {
            self.record_name_conflict(&hello.node, peer).await;
            warn!("refused {peer}: another agent is connected as {}", hello.node);
            return Err(batch::name_taken(&hello.node).into());
        };
        debug!("{} connected from {peer}", hello.node);
        let fleet = self.writer.fleet();
        let welcome = backfill::welcome(&fleet, &batch::Sender::new(&hello));
        let reports = ReportStream::new(self.clone(), session, hello, connection, fleet.epoch);
        let later = try_unfold(reports, |mut reports| async {
            Ok(reports.next().await?.map(|reply| (reply, reports)))
        });
        let replies = iter([Ok(ResponseBody::Welcome(welcome))]).chain(later);
        Ok(replies.map(|reply| reply.map(|body| ReportResponse { body: Some(body) })).boxed())
    }

    /// Records that an agent at this address was refused a node's name.
    pub(super) async fn record_name_conflict(&self, node: &str, address: &str) {
        if name_conflicts::detect(&self.writer.fleet(), node, address, self.now_ms()).is_some() {
            let (node, address) = (node.to_owned(), address.to_owned());
            // A failure is ignored: the agent will connect again, and be recorded then.
            let _ = self
                .writer
                .write(Urgency::Grouped, move |draft| name_conflicts::note(draft, &node, &address))
                .await;
        }
    }
}
