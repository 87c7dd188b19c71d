//! A server that only keeps what agents send.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    pin::Pin,
    sync::{Arc, Mutex},
};

use gpuinv_model::{DeviceClass, Metric, tick, time::now_ms, varint};
use gpuinv_proto::v1::{
    Ack, AgentMessage, ClockReading, Fault, GetStandingRequest, GetStandingResponse, Inventory,
    JoinRequest, JoinResponse, Mark, NodeStatus, ReportRequest, ReportResponse, Welcome,
    agent_service_server::{AgentService, AgentServiceServer},
    report_request::Body as Ask,
    report_response::Body as Reply,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::runtime::{Builder, Runtime};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming, transport::server::TcpIncoming};

/// Each received message, with its run. Duplicates are kept.
#[derive(Default)]
pub(crate) struct Received {
    /// The server answers as one of 0.1.0 does.
    is_old: bool,
    pub nodes: Vec<String>,
    pub installations: Vec<u64>,
    pub wall_times_ms: Vec<i64>,
    pub messages: Vec<(u64, AgentMessage)>,
}

impl Received {
    fn newest<T>(&self, part: impl Fn(&AgentMessage) -> &Option<T>) -> Option<&T> {
        self.messages.iter().rev().find_map(|(_, message)| part(message).as_ref())
    }

    pub(crate) fn inventory(&self) -> Option<&Inventory> {
        self.newest(|message| &message.inventory).map(|inventory| &**inventory)
    }

    pub(crate) fn status(&self) -> Option<&NodeStatus> {
        self.newest(|message| &message.status).map(|status| &**status)
    }

    /// One metric of each GPU, from the newest tick.
    pub(crate) fn latest(&self, metric: Metric) -> Option<Vec<Option<i64>>> {
        self.latest_in(DeviceClass::Gpu, metric)
    }

    /// One metric of each device of a class, from the newest tick.
    pub(crate) fn latest_in(&self, class: DeviceClass, metric: Metric) -> Option<Vec<Option<i64>>> {
        let (inventory, tick) = (self.inventory()?, self.newest(|message| &message.tick)?);
        assert_eq!(tick.layout, inventory.layout);
        let classes = tick::devices(inventory).map(tick::Device::class);
        let meanings: Vec<_> =
            classes.flat_map(|class| class.metrics().map(move |metric| (class, metric))).collect();
        let cells =
            tick::Cells::from_tick(tick).filter(|cells| cells.fits(meanings.len())).unwrap();
        let cells = (0..).map(|at| cells.get(at)).zip(meanings);
        Some(
            cells
                .filter(|&(_, meaning)| meaning == (class, metric))
                .map(|(cell, _)| cell)
                .collect(),
        )
    }

    pub(crate) fn faults(&self) -> Vec<Fault> {
        self.messages.iter().flat_map(|(_, message)| message.faults.clone()).collect()
    }

    /// The sequence numbers of each run, oldest run first.
    pub(crate) fn sequences(&self) -> Vec<Vec<u64>> {
        let runs = self.messages.chunk_by(|a, b| a.0 == b.0);
        runs.map(|run| run.iter().map(|(_, message)| message.sequence).collect()).collect()
    }

    fn reply(&mut self, ask: Ask) -> Reply {
        match ask {
            Ask::Hello(hello) => {
                self.nodes.push(hello.node);
                self.installations.push(hello.installation);
                let marks = self.messages.iter().map(|(run, message)| (*run, message.sequence));
                let marks = BTreeMap::from_iter(marks).into_iter();
                Reply::Welcome(Welcome {
                    committed: marks.map(|(run, sequence)| Mark { run, sequence }).collect(),
                    inventory_hash: self.inventory().map(|inventory| inventory.hash),
                    protocol: if self.is_old { 0 } else { gpuinv_proto::AGENT_PROTOCOL },
                    ..Welcome::default()
                })
            }
            Ask::ClockQuery(query) => {
                self.wall_times_ms.extend(query.wall_time_ms);
                Reply::ClockReading(ClockReading { time_ms: now_ms() })
            }
            Ask::Batch(mut batch) => {
                let mut deltas = tick::Deltas::default();
                for tick in batch.messages.iter_mut().flat_map(|message| &mut message.tick) {
                    let cells = deltas.decode(tick).unwrap().into_owned();
                    tick.values =
                        varint::write_all(tick::set_bits(&cells.known).map(|at| cells.values[at]));
                    (tick.present, tick.changed) = (cells.known, Vec::new());
                }
                self.messages.extend(batch.messages.into_iter().map(|each| (batch.run, each)));
                Reply::Ack(Ack::default())
            }
        }
    }
}

struct Service(Arc<Mutex<Received>>);

#[tonic::async_trait]
impl AgentService for Service {
    type ReportStream = Pin<Box<dyn Stream<Item = Result<ReportResponse, Status>> + Send>>;

    async fn join(&self, _: Request<JoinRequest>) -> Result<Response<JoinResponse>, Status> {
        Err(Status::unimplemented("this server has no tokens"))
    }

    async fn get_standing(
        &self,
        _: Request<GetStandingRequest>,
    ) -> Result<Response<GetStandingResponse>, Status> {
        Err(Status::unimplemented("this server judges nothing"))
    }

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let received = Arc::clone(&self.0);
        let replies = request.into_inner().map(move |request| {
            Ok(ReportResponse {
                body: Some(received.lock().unwrap().reply(request?.body.unwrap())),
            })
        });
        Ok(Response::new(Box::pin(replies)))
    }
}

pub(crate) struct Server {
    /// Held while the server is down too, so that no other test gets the port.
    port: TcpListener,
    runtime: Option<Runtime>,
    received: Arc<Mutex<Received>>,
}

impl Server {
    pub(crate) fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap();
        port.set_nonblocking(true).unwrap();
        let mut server = Self { port, runtime: None, received: Arc::default() };
        server.come_back();
        server
    }

    pub(crate) fn address(&self) -> String {
        self.port.local_addr().unwrap().to_string()
    }

    /// Breaks every connection.
    pub(crate) fn go_down(&mut self) {
        self.runtime = None;
    }

    /// Whether a connection is waiting to be accepted while the server is down.
    pub(crate) fn has_caller(&self) -> bool {
        let mut port = [PollFd::new(&self.port, PollFlags::IN)];
        poll(&mut port, Some(&Timespec::default())).unwrap() > 0
    }

    pub(crate) fn come_back(&mut self) {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let service = AgentServiceServer::new(Service(Arc::clone(&self.received)));
        let port = self.port.try_clone().unwrap();
        runtime.spawn(async move {
            let port = tokio::net::TcpListener::from_std(port).unwrap();
            let incoming = TcpIncoming::from(port).with_nodelay(Some(true));
            tonic::transport::Server::builder().serve_with_incoming(service, incoming).await
        });
        self.runtime = Some(runtime);
    }

    pub(crate) fn set_old(&self, is_old: bool) {
        self.received.lock().unwrap().is_old = is_old;
    }

    pub(crate) fn inspect<T>(&self, inspect: impl FnOnce(&Received) -> T) -> T {
        inspect(&self.received.lock().unwrap())
    }
}
