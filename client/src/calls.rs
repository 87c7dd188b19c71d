//! Calls to the server. A gRPC status becomes an error that decides the exit status.

use std::{
    error::Error,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::anyhow;
use gpuinv_model::Table;
use gpuinv_program::{NotFound, NothingFits, Pointed};
use gpuinv_proto::{
    Access, Connection, status_cause,
    v1::{
        QueryRequest, admin_service_client::AdminServiceClient,
        asset_service_client::AssetServiceClient, fleet_service_client::FleetServiceClient,
        history_service_client::HistoryServiceClient, job_service_client::JobServiceClient,
        scheduler_service_client::SchedulerServiceClient, trust_service_client::TrustServiceClient,
    },
};
use tokio::time::timeout;
use tonic::{Code, Response, Status, Streaming};

/// A lease on thousands of GPUs comes in one message.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// How long the server may take to begin an answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The server did not answer, and may do so later.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Outage(String);

pub struct Client {
    access: Access,
    /// The channel is replaced when its server is unavailable, so that the next call may go to another.
    channel: Mutex<Connection>,
}

impl Client {
    /// Uses the first access that connects.
    pub async fn connect(accesses: Vec<Access>) -> anyhow::Result<Self> {
        let mut failure = anyhow!("there is no server to ask");
        for access in accesses {
            match access.connect().await {
                Ok(channel) => return Ok(Self { access, channel: channel.into() }),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    fn channel(&self) -> MutexGuard<'_, Connection> {
        self.channel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn trust(&self) -> TrustServiceClient<Connection> {
        TrustServiceClient::new(self.channel().clone())
    }

    pub fn fleet(&self) -> FleetServiceClient<Connection> {
        FleetServiceClient::new(self.channel().clone())
    }

    pub fn history(&self) -> HistoryServiceClient<Connection> {
        HistoryServiceClient::new(self.channel().clone())
    }

    pub fn jobs(&self) -> JobServiceClient<Connection> {
        JobServiceClient::new(self.channel().clone())
    }

    pub fn scheduler(&self) -> SchedulerServiceClient<Connection> {
        SchedulerServiceClient::new(self.channel().clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn assets(&self) -> AssetServiceClient<Connection> {
        AssetServiceClient::new(self.channel().clone())
    }

    pub fn admin(&self) -> AdminServiceClient<Connection> {
        AdminServiceClient::new(self.channel().clone())
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        self.call_within(ANSWER_TIMEOUT, call).await
    }

    /// For a call that sends much before its answer can begin.
    pub async fn call_within<T>(
        &self,
        time_limit: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        let silent = |_| {
            Outage(format!(
                "{} does not answer; check that a gpuinv server runs there",
                self.access
            ))
        };
        let answer = timeout(time_limit, call).await.map_err(silent)?;
        answer.map(Response::into_inner).map_err(|status| self.explain(&status))
    }

    pub async fn next<T>(&self, parts: &mut Streaming<T>) -> anyhow::Result<Option<T>> {
        parts.message().await.map_err(|status| self.explain(&status))
    }

    /// Every part of a streamed answer.
    pub async fn parts<P>(
        &self,
        call: impl Future<Output = Result<Response<Streaming<P>>, Status>>,
    ) -> anyhow::Result<Vec<P>> {
        self.all(call, |part| vec![part]).await
    }

    /// The items of every part of a streamed answer.
    pub async fn all<P, T>(
        &self,
        call: impl Future<Output = Result<Response<Streaming<P>>, Status>>,
        items_of: impl Fn(P) -> Vec<T>,
    ) -> anyhow::Result<Vec<T>> {
        let mut parts = self.call(call).await?;
        let mut items = Vec::new();
        while let Some(part) = self.next(&mut parts).await? {
            items.extend(items_of(part));
        }
        Ok(items)
    }

    pub async fn query(&self, request: QueryRequest) -> anyhow::Result<Table> {
        let mut parts = self.call(self.fleet().query(request)).await?;
        let mut table = Table::default();
        while let Some(part) = self.next(&mut parts).await? {
            table.append(part.table.unwrap_or_default());
        }
        Ok(table)
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        let (cause, server) = (status_cause(status), &self.access);
        if status.code() == Code::Unavailable
            && server.servers().len() > 1
            && let Ok(channel) = server.connect_lazily()
        {
            *self.channel() = channel;
        }
        match status.code() {
            Code::NotFound => NotFound(cause).into(),
            Code::ResourceExhausted => NothingFits(cause).into(),
            Code::InvalidArgument => Pointed(cause).into(),
            Code::FailedPrecondition
            | Code::OutOfRange
            | Code::PermissionDenied
            | Code::Unauthenticated => anyhow!(cause),
            Code::Unimplemented => anyhow!(
                "{server} does not know this request; it is an older gpuinv server, or none"
            ),
            _ => {
                Outage(format!("the request to {server} failed: {cause}{}", advice(status))).into()
            }
        }
    }
}

/// For a connection that broke. The server's own errors and a failure to connect bring their own advice.
fn advice(status: &Status) -> &'static str {
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source()).peekable();
    if causes.peek().is_some() && !causes.any(|cause| cause.is::<tonic::ConnectError>()) {
        "; check that a gpuinv server runs there"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn only_a_broken_connection_gets_general_advice() {
        let broken = Status::from_error(io::Error::other("reset").into());
        let refused = tonic::ConnectError(io::Error::other("refused; start it").into());
        assert_eq!(advice(&broken), "; check that a gpuinv server runs there");
        assert_eq!(advice(&Status::from_error(refused.into())), "");
        assert_eq!(advice(&Status::unavailable("the server is stopping")), "");
    }
}
