//! The call to `Report`.

use std::time::Duration;

use anyhow::{Context, anyhow};
use gpuinv_proto::{
    Access, status_cause,
    v1::{
        Hello, ReportRequest, ReportResponse, agent_service_client::AgentServiceClient,
        report_request::Body as Request, report_response::Body as Reply,
    },
};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Stream {
    requests: mpsc::Sender<ReportRequest>,
    replies: Streaming<ReportResponse>,
}

impl Stream {
    /// Opens the stream and sends `hello`. The outer error is a failure to connect, and the inner
    /// error is a rejection by the server.
    pub(super) async fn open(
        access: &Access,
        hello: &Hello,
    ) -> anyhow::Result<Result<Self, Status>> {
        let (requests, outgoing) = mpsc::channel(1);
        requests.send(ReportRequest { body: Some(Request::Hello(hello.clone())) }).await?;
        let call = AgentServiceClient::new(access.connect().await?)
            .report(ReceiverStream::new(outgoing))
            .await;
        Ok(call.map(|replies| Self { requests, replies: replies.into_inner() }))
    }

    pub(super) async fn send(&self, body: Request) -> anyhow::Result<()> {
        let sent = timeout(ANSWER_TIMEOUT, self.requests.send(ReportRequest { body: Some(body) }));
        // If the stream is broken, reading the reply gives the cause.
        sent.await.ok().map(drop).context("the server has stopped reading")
    }

    pub(super) async fn reply(&mut self) -> anyhow::Result<Reply> {
        timeout(ANSWER_TIMEOUT, self.next())
            .await
            .ok()
            .context("the server has stopped answering")?
    }

    /// Waits for the next reply, with no timeout.
    pub(super) async fn next(&mut self) -> anyhow::Result<Reply> {
        let reply = self.replies.message().await;
        let reply = reply.map_err(|status| match status.code() {
            Code::FailedPrecondition => {
                anyhow!("the server refuses this agent: {}", status_cause(&status))
            }
            _ => anyhow!("lost the server: {}", status_cause(&status)),
        })?;
        reply.and_then(|reply| reply.body).context("the server closed the connection")
    }
}
