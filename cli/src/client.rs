//! Calls to the server, with its refusals put into the program's errors.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::anyhow;
use gpuinv_model::Table;
use gpuinv_proto::{
    DEFAULT_PORT, ServerUrl, status_cause,
    v1::{
        QueryRequest, admin_service_client::AdminServiceClient,
        fleet_service_client::FleetServiceClient, history_service_client::HistoryServiceClient,
        scheduler_service_client::SchedulerServiceClient,
    },
};
use gpuinv_terminal::program::{NotFound, NothingFits, Pointed};
use tokio::time::timeout;
use tonic::{Code, Response, Status, Streaming, transport::Channel};

use crate::running;

/// A lease on thousands of GPUs comes in one message.
const LONGEST_LEASE: usize = 256 << 20;
/// For an answer to begin.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The server did not answer, and may do so later.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Outage(String);

pub(crate) struct Client {
    server: ServerUrl,
    channel: Channel,
}

impl Client {
    /// Without a server named, it takes that of a running `gpuinv up`, or else this machine's.
    pub(crate) async fn connect(server: Option<ServerUrl>) -> anyhow::Result<Self> {
        let here = || SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).into();
        let server = server.or_else(running::announced).unwrap_or_else(here);
        Ok(Self { channel: server.connect().await?, server })
    }

    pub(crate) fn fleet(&self) -> FleetServiceClient<Channel> {
        FleetServiceClient::new(self.channel.clone())
    }

    pub(crate) fn history(&self) -> HistoryServiceClient<Channel> {
        HistoryServiceClient::new(self.channel.clone())
    }

    pub(crate) fn scheduler(&self) -> SchedulerServiceClient<Channel> {
        SchedulerServiceClient::new(self.channel.clone()).max_decoding_message_size(LONGEST_LEASE)
    }

    pub(crate) fn admin(&self) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.channel.clone())
    }

    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        let silent = |_| {
            Outage(format!(
                "{} does not answer; check that a gpuinv server runs there",
                self.server
            ))
        };
        let answer = timeout(ANSWER_TIMEOUT, call).await.map_err(silent)?;
        answer.map(Response::into_inner).map_err(|status| self.explain(&status))
    }

    pub(crate) async fn next<T>(&self, parts: &mut Streaming<T>) -> anyhow::Result<Option<T>> {
        parts.message().await.map_err(|status| self.explain(&status))
    }

    /// The items of every part of a streamed answer.
    pub(crate) async fn all<P, T>(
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

    pub(crate) async fn query(&self, request: QueryRequest) -> anyhow::Result<Table> {
        let mut parts = self.call(self.fleet().query(request)).await?;
        let mut table = Table::default();
        while let Some(part) = self.next(&mut parts).await? {
            table.append(part.table.unwrap_or_default());
        }
        Ok(table)
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        let (cause, server) = (status_cause(status), &self.server);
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
            _ => Outage(format!(
                "the request to {server} failed: {cause}; check that a gpuinv server runs there"
            ))
            .into(),
        }
    }
}
