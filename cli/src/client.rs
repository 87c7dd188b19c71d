//! Calls to the server, with its refusals put into the program's errors.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::anyhow;
use gpuinv_model::Table;
use gpuinv_proto::{
    DEFAULT_PORT, ServerUrl, status_cause,
    v1::{QueryRequest, TablePart, fleet_service_client::FleetServiceClient},
};
use gpuinv_terminal::program::NotFound;
use tokio::time::timeout;
use tonic::{Code, Response, Status, Streaming, transport::Channel};

use crate::running;

/// For an answer to begin.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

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

    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        let silent =
            |_| anyhow!("{} does not answer; check that a gpuinv server runs there", self.server);
        let answer = timeout(ANSWER_TIMEOUT, call).await.map_err(silent)?;
        answer.map(Response::into_inner).map_err(|status| self.explain(&status))
    }

    pub(crate) async fn next<T>(&self, parts: &mut Streaming<T>) -> anyhow::Result<Option<T>> {
        parts.message().await.map_err(|status| self.explain(&status))
    }

    /// Every part of a streamed answer.
    pub(crate) async fn all<T>(
        &self,
        call: impl Future<Output = Result<Response<Streaming<T>>, Status>>,
    ) -> anyhow::Result<Vec<T>> {
        let mut stream = self.call(call).await?;
        let mut parts = Vec::new();
        while let Some(part) = self.next(&mut stream).await? {
            parts.push(part);
        }
        Ok(parts)
    }

    pub(crate) async fn table<T>(
        &self,
        call: impl Future<Output = Result<Response<Streaming<T>>, Status>>,
        table_of: impl Fn(T) -> Option<TablePart>,
    ) -> anyhow::Result<Table> {
        let mut stream = self.call(call).await?;
        let mut table = Table::default();
        while let Some(part) = self.next(&mut stream).await? {
            table.append(table_of(part).unwrap_or_default());
        }
        Ok(table)
    }

    pub(crate) async fn query(&self, request: QueryRequest) -> anyhow::Result<Table> {
        self.table(self.fleet().query(request), |part| part.table).await
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        let cause = status_cause(status);
        match status.code() {
            Code::NotFound => NotFound(cause).into(),
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => anyhow!(cause),
            Code::Unimplemented => anyhow!(
                "{} does not know this request; it is an older gpuinv server, or none",
                self.server
            ),
            _ => anyhow!(
                "the request to {} failed: {cause}; check that a gpuinv server runs there, and see its log",
                self.server
            ),
        }
    }
}
